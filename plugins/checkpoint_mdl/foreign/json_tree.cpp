#include <format>
#include <limits>

#include <nlohmann/json.hpp>

#include "foreign/hdf5_generations.h"

namespace trainer::mdl::foreign {
namespace {

using Json = nlohmann::json;
using Branch = TreeBuilder::Branch;

constexpr int most_wrappers = 16;

/// Python's words for floats that are not finite become objects: {"real": "NaN"}.
Json parse_python_json(std::string_view text) {
  std::string strict;
  bool is_in_string = false;
  for (size_t place = 0; place < text.size();) {
    const std::string_view rest = text.substr(place);
    std::string_view taken = rest.substr(0, is_in_string && rest.front() == '\\' ? 2 : 1);
    is_in_string = is_in_string != (taken == "\"");
    bool is_word = false;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!is_in_string && rest.starts_with(word)) {
        taken = word;
        is_word = true;
      }
    }
    strict += is_word ? std::format(R"({{"real":"{}"}})", taken) : std::string(taken);
    place += taken.size();
  }
  return Json::parse(strict);
}

Value value_of(const Json& json) {
  if (json.is_object()) {
    return std::stod(json.at("real").get<std::string>());
  }
  if (json.is_number_float() ||
      (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max())) {
    return json.get<double>();
  }
  return json.is_null()      ? Value()
         : json.is_boolean() ? Value(json.get<bool>())
         : json.is_number()  ? Value(json.get<int64_t>())
                             : Value(json.get<std::string>());
}

double fill_in(const Json& entry) {
  const Value fill = value_of(entry.at("fill_value"));
  if (fill.empty() || fill.holds<bool>()) {
    return fill == Value(true) ? 1 : 0;
  }
  return fill.real();
}

/// A leaf of the tree, with its wrappers removed.
struct Entry {
  /// The name of its dataset, if it has one.
  std::string name;
  Json fields;
  /// Spelled as PyTorch prints it; empty unless the leaf or a wrapper states it.
  std::string dtype;

  std::string type() const { return fields.at("__TYPE__"); }
};

class JsonTree {
 public:
  JsonTree(const Hdf5Object& root, const Links& links, TreeBuilder& tree)
      : root_(&root), links_(&links), tree_(&tree) {}

  void add(const Json& node) {
    if (node.at("type").is_null()) {
      add_leaf();
      return;
    }
    const std::string type = node.at("type");
    const Json& children = node.at("children_spec");
    const auto add_child = [&](size_t index) { add(children.at(index)); };
    if (type == "builtins.dict" || type == "collections.OrderedDict") {
      const Json keys = parse_python_json(node.at("context").get<std::string>());
      tree_->add_dict(
          children.size(), [&](size_t index) { return value_of(keys.at(index)); }, add_child);
    } else if (type == "builtins.list" || type == "builtins.set") {
      tree_->add_sequence(Branch::list, children.size(), add_child);
    } else if (type == "builtins.tuple" || type == "collections.namedtuple") {
      tree_->add_sequence(Branch::tuple, children.size(), add_child);
    } else {
      unsupported(tree_->where(), "a container of the type " + type);
    }
  }

 private:
  Entry entry_of(const std::string& key) const {
    const Json record = parse_python_json(root_->text(key + ".__metadata__"));
    Entry entry{.name = key};
    for (int depth = 0; depth < most_wrappers; ++depth, entry.name += ".0") {
      const bool is_core = record.contains(entry.name + ".__metadata__");
      entry.fields = record.at(entry.name + (is_core ? ".__metadata__" : ".1.__metadata__"));
      if (entry.fields.contains("dtypes")) {
        entry.dtype = entry.fields.at("dtypes").at(0);
      }
      if (entry.type() == "DeferredGraphTensor") {
        unsupported(tree_->where(), "a tensor that a TorchScript program is to compute");
      }
      if (entry.fields.contains("__RTFX__")) {
        unsupported(tree_->where(), "a tensor in a type of the hardware's");
      }
      if (is_core) {
        return entry;
      }
    }
    sdk::damaged(tree_->where(), "its record is nested too deeply");
  }

  DType dtype_named(const std::string& name) const {
    const std::optional<DType> dtype = torch_dtype(name);
    if (!dtype) {
      unsupported(tree_->where(), "the type " + name);
    }
    return *dtype;
  }

  void add_leaf() {
    Entry entry = entry_of(tree_->key());
    if (entry.type() == "LinkedObject") {
      entry = entry_of(entry.fields.at("key"));
    }
    const std::string type = entry.type();
    const Json& fields = entry.fields;
    if (type == "ScalarSerializer" || type == "StringSerializer") {
      tree_->add(value_of(fields.at(type == "ScalarSerializer" ? "scalar_value" : "string_value")));
    } else if (type == "NoneSerializer") {
      tree_->add(Value());
    } else if (type == "DeferredFullTensor") {
      tree_->add(
          Tensor::constant(dtype_named(fields.at("dtype")), fields.at("shape"), fill_in(fields)));
    } else if (type == "LinkedObject") {
      sdk::damaged(tree_->where(), "it is an alias of an alias");
    } else if (fields.contains("path") || fields.contains("filepath")) {
      add_link(entry);
    } else {
      add_stored(*root_, entry);
    }
  }

  void add_link(const Entry& entry) {
    const Json& fields = entry.fields;
    const std::string where = tree_->where();
    if (fields.contains("filepath")) {
      tree_->add(Tensor{dtype_named(fields.at("dtype")),
                        fields.at("shape"),
                        {.file = links_->resolve(fields.at("filepath"), where)}});
    } else if (entry.type() == "DeferredSafeTensor") {
      tree_->add(links_->in_safetensors(fields.at("path"), fields.at("key"), where));
    } else {
      const Json& target = fields.at("metadata");
      add_stored(
          Hdf5Object::open_file(links_->resolve(fields.at("path"), where)),
          {fields.at("key"), target,
           target.contains("dtypes") ? target.at("dtypes").at(0).get<std::string>() : entry.dtype});
    }
  }

  void add_stored(const Hdf5Object& root, const Entry& entry) {
    if (!entry.fields.value("__NUMPY__", false)) {
      tree_->add_object("a pickled object");
      return;
    }
    const std::optional<Hdf5Object> dataset = root.dataset(entry.name);
    if (!dataset) {
      sdk::damaged(tree_->where(), "its dataset is missing");
    }
    const std::optional<DType> dtype = !entry.dtype.empty() ? torch_dtype(entry.dtype)
                                       : entry.fields.value("is_bfloat16", false)
                                           ? DType::bfloat16
                                           : dataset->dtype();
    if (dtype && dataset->dtype()) {
      tree_->add(dataset->locate(*dtype, *links_, tree_->where()));
    } else {
      tree_->add_object("an array of an unusual type");
    }
  }

  const Hdf5Object* root_;
  const Links* links_;
  TreeBuilder* tree_;
};

}  // namespace

void add_json_tree(const Hdf5Object& root, const Links& links, TreeBuilder& tree) {
  if (!root.flag("__SUCCESS__")) {
    sdk::damaged(tree.where(), "its writer did not finish it");
  }
  const std::string spec = parse_python_json(root.text("__spec__")).at(1);
  JsonTree(root, links, tree).add(Json::parse(spec).at(1));
}

}  // namespace trainer::mdl::foreign
