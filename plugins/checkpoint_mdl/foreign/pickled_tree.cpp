#include <charconv>
#include <format>

#include "foreign/hdf5_generations.h"
#include "foreign/pickle.h"

namespace trainer::mdl::foreign {
namespace {

using Branch = TreeBuilder::Branch;

constexpr int most_links = 8;

std::string from_hex(std::string_view digits, const std::string& where) {
  std::string bytes;
  for (; !digits.empty(); digits.remove_prefix(2)) {
    const std::string_view pair = digits.substr(0, 2);
    uint8_t byte = 0;
    if (pair.size() < 2 || std::from_chars(pair.begin(), pair.end(), byte, 16).ptr != pair.end()) {
      sdk::damaged(where, "a pickle in it is not in hexadecimal");
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

std::string percent_encoded(std::string_view key) {
  std::string name;
  for (const char letter : key) {
    const bool is_plain = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
                          (letter >= '0' && letter <= '9') ||
                          std::string_view("_.-~").find(letter) != std::string_view::npos;
    name +=
        is_plain ? std::string(1, letter) : std::format("%{:02X}", static_cast<uint8_t>(letter));
  }
  return name;
}

/// The name without its module, such as "dict". dill writes a built-in type as a call.
std::string_view name_of_type(const Pickled& type) {
  const Pickled* named = type.name() == "dill._dill._load_type" ? type.argument(0) : nullptr;
  if (named != nullptr && named->value.holds<std::string>()) {
    return named->value.string();
  }
  return type.name().substr(type.name().rfind('.') + 1);
}

class PickledTree {
 public:
  PickledTree(const Hdf5Object& root, const Links& links, TreeBuilder& tree)
      : root_(&root), links_(&links), tree_(&tree) {}

  void add(const Pickled& node) {
    if (node.name().ends_with("._pytree.LeafSpec")) {
      add_dataset(*root_, tree_->key(), 0);
      return;
    }
    if (!node.name().ends_with("._pytree.TreeSpec")) {
      sdk::damaged(tree_->where(),
                   std::format("its tree is described by {}, which is never run", node.describe()));
    }
    const std::string_view type = name_of_type(field_of(node, "type"));
    const std::vector<const Pickled*>& children = field_of(node, "children_specs").items;
    const auto add_child = [&](size_t index) { add(*children[index]); };
    if (type == "dict" || type == "OrderedDict" || type == "TensorScalarDict") {
      const std::vector<const Pickled*>& keys = field_of(node, "context").items;
      tree_->add_dict(
          children.size(), [&](size_t index) { return keys.at(index)->value; }, add_child);
    } else if (type == "list" || type == "tuple" || type == "namedtuple") {
      tree_->add_sequence(type == "list" ? Branch::list : Branch::tuple, children.size(),
                          add_child);
    } else {
      unsupported(tree_->where(),
                  std::format("a container that is {}", field_of(node, "type").describe()));
    }
  }

 private:
  const Pickled& field_of(const Pickled& node, std::string_view name) const {
    const Pickled* field = node.state != nullptr ? node.state->item_named(name) : nullptr;
    if (field == nullptr) {
      sdk::damaged(tree_->where(), std::format("a node of its tree has no {}", name));
    }
    return *field;
  }

  /// The attributes decide, since old releases tagged datasets wrongly, or not at all.
  void add_dataset(const Hdf5Object& root, const std::string& key, int links_followed) {
    const std::optional<Hdf5Object> found = root.dataset(percent_encoded(key));
    if (!found || found->flag("is_none")) {
      tree_->add(Value());
      return;
    }
    const Hdf5Object& dataset = *found;
    const std::string tag = dataset.has("__H5_TYPE__") ? dataset.text("__H5_TYPE__") : "";
    const std::string where = tree_->where();
    if (dataset.has("jit_graph")) {
      unsupported(where, "a tensor that a TorchScript program is to compute");
    } else if (tag == "NoneH5Type") {
      tree_->add(Value());
    } else if (tag == "ObjectH5Type") {
      tree_->add_object("a pickled object");
    } else if (tag == "StringH5Type" || dataset.flag("is_string")) {
      tree_->add(Value(dataset.text(tag.empty() ? "string_val" : "string_value")));
    } else if (tag == "ScalarH5Type" || dataset.flag("is_scalar")) {
      tree_->add(dataset.scalar(*links_, where));
    } else if (dataset.has("key")) {
      add_link(root, dataset, links_followed);
    } else {
      add_tensor(dataset);
    }
  }

  void add_link(const Hdf5Object& root, const Hdf5Object& dataset, int links_followed) {
    if (links_followed == most_links) {
      sdk::damaged(tree_->where(), "its links go round in a circle");
    }
    const auto follow = [&](const Hdf5Object& target) {
      if (!target.dataset(percent_encoded(dataset.text("key")))) {
        sdk::damaged(tree_->where(), "it links to a missing dataset, " + dataset.text("key"));
      }
      add_dataset(target, dataset.text("key"), links_followed + 1);
    };
    if (dataset.flag("link_to_self")) {
      follow(root);
    } else {
      follow(Hdf5Object::open_file(links_->resolve(dataset.text("filepath"), tree_->where())));
    }
  }

  std::optional<DType> dtype_of(const Hdf5Object& dataset) const {
    if (dataset.flag("is_bfloat16")) {
      return DType::bfloat16;
    }
    if (!dataset.has("filepath") || !dataset.has("dtype")) {
      return dataset.dtype();
    }
    const std::string where = tree_->where();
    return torch_dtype(Pickle(from_hex(dataset.text("dtype"), where), where).root().name());
  }

  void add_tensor(const Hdf5Object& dataset) {
    const std::optional<DType> dtype = dtype_of(dataset);
    const std::string where = tree_->where();
    if (!dtype) {
      tree_->add_object("an array of an unusual type");
    } else if (dataset.has("filepath")) {
      tree_->add(Tensor{*dtype,
                        dataset.counts("shape"),
                        {.file = links_->resolve(dataset.text("filepath"), where)}});
    } else if (dataset.has("fill_value")) {
      tree_->add(Tensor::constant(*dtype, dataset.counts("shape"), dataset.number("fill_value")));
    } else {
      tree_->add(dataset.locate(*dtype, *links_, where));
    }
  }

  const Hdf5Object* root_;
  const Links* links_;
  TreeBuilder* tree_;
};

}  // namespace

void add_pickled_tree(const Hdf5Object& root, const Links& links, TreeBuilder& tree) {
  const std::string where = tree.where();
  const Pickle spec(from_hex(root.text("__spec__"), where), where);
  PickledTree(root, links, tree).add(spec.root());
}

}  // namespace trainer::mdl::foreign
