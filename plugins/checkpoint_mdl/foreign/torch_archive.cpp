#include "foreign/torch_archive.h"

#include <algorithm>
#include <array>
#include <format>

#include "foreign/pickle.h"
#include "foreign/tree_builder.h"
#include "foreign/zip_directory.h"

namespace trainer::mdl::foreign {
namespace {

using Type = Pickled::Type;
using Branch = TreeBuilder::Branch;

constexpr std::string_view pickle_name = "data.pkl";
constexpr uint64_t largest_pickle = uint64_t{256} << 20U;

std::optional<DType> dtype_of_storage(std::string_view name) {
  using enum DType;
  constexpr std::array<std::pair<std::string_view, DType>, 10> types{{{"Float", float32},
                                                                      {"Double", float64},
                                                                      {"Half", float16},
                                                                      {"BFloat16", bfloat16},
                                                                      {"Long", int64},
                                                                      {"Int", int32},
                                                                      {"Short", int16},
                                                                      {"Char", int8},
                                                                      {"Byte", uint8},
                                                                      {"Bool", boolean}}};
  for (const auto& [kind, dtype] : types) {
    if (name == std::format("torch.{}Storage", kind)) {
      return dtype;
    }
  }
  return std::nullopt;
}

bool is_dict(const Pickled& object) {
  return object.type == Type::dict || (object.type == Type::call && object.items.size() % 2 == 0 &&
                                       (object.name() == "collections.OrderedDict" ||
                                        object.name() == "collections.defaultdict"));
}

bool is_in_c_order(const Shape& shape, const Shape& strides) {
  double expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= static_cast<double>(shape[axis])) {
    if (shape[axis] > 1 && static_cast<double>(strides[axis]) != expected) {
      return false;
    }
  }
  return true;
}

class Archive {
 public:
  Archive(const sdk::File& file, std::map<std::string, ZipEntry> entries, std::string folder)
      : file_(&file),
        entries_(std::move(entries)),
        folder_(std::move(folder)),
        tree_(file.path()) {}

  Contents survey() && {
    if (entries_.contains(folder_ + "byteorder") && read("byteorder") != "little") {
      unsupported(tree_.where(), "big-endian numbers");
    }
    const Pickle pickle(read(pickle_name), file_->path().native());
    add(pickle.root());
    return std::move(tree_).finish("torch.save");
  }

 private:
  const ZipEntry& entry(std::string_view name) const {
    const auto found = entries_.find(folder_ + std::string(name));
    if (found == entries_.end()) {
      sdk::damaged(tree_.where(), std::format("the archive lacks {}", name));
    }
    if (found->second.is_compressed) {
      unsupported(tree_.where(), "a compressed ZIP archive");
    }
    return found->second;
  }

  std::string read(std::string_view name) const {
    const ZipEntry& found = entry(name);
    if (found.size > largest_pickle) {
      unsupported(tree_.where(), std::format("a {} of {} bytes", name, found.size));
    }
    return file_->read_at(found.offset, found.size);
  }

  void add(const Pickled& object) {
    const std::string_view name = object.type == Type::call ? object.name() : "";
    if (object.type == Type::scalar) {
      tree_.add(object.value);
    } else if (object.type == Type::list || object.type == Type::tuple) {
      add_sequence(object);
    } else if (is_dict(object)) {
      add_dict(object);
    } else if (name == "torch.Size" || name == "__builtin__.set" || name == "builtins.set") {
      add_sequence(need(object.argument(0)));
    } else if (name.starts_with("torch._utils._rebuild_parameter")) {
      add_tensor(need(object.argument(0)));
    } else {
      add_tensor(object);
    }
  }

  void add_sequence(const Pickled& object) {
    tree_.add_sequence(object.type == Type::list ? Branch::list : Branch::tuple,
                       object.items.size(), [&](size_t index) { add(*object.items[index]); });
  }

  void add_dict(const Pickled& object) {
    const auto key_at = [&](size_t index) {
      const Pickled& key = *object.items[2 * index];
      return key.type == Type::scalar ? key.value : Value(std::format("<key {}>", index));
    };
    tree_.add_dict(object.items.size() / 2, key_at,
                   [&](size_t index) { add(*object.items[(2 * index) + 1]); });
  }

  [[noreturn]] void malformed() const {
    sdk::damaged(tree_.where(), "its arguments are not those that torch.save writes");
  }

  const Pickled& need(const Pickled* object) const {
    if (object == nullptr) {
      malformed();
    }
    return *object;
  }

  int64_t count_in(const Pickled* object) const {
    const Value& value = need(object).value;
    if (!value.holds<int64_t>() || value.integer() < 0) {
      malformed();
    }
    return value.integer();
  }

  Shape counts_in(const Pickled* object) const {
    Shape counts;
    for (const Pickled* item : need(object).items) {
      counts.push_back(count_in(item));
    }
    return counts;
  }

  /// Nothing unless it is a plain tensor of a type that we have.
  std::optional<DType> dtype_of(const Pickled& object) const {
    // A further argument would say that its elements are to be negated.
    if (object.name() == "torch._utils._rebuild_tensor_v2" && object.argument(6) == nullptr) {
      return dtype_of_storage(need(need(object.argument(0)).argument(1)).name());
    }
    if (object.name() == "torch._utils._rebuild_tensor_v3" && object.argument(7) == nullptr) {
      return torch_dtype(need(object.argument(6)).name());
    }
    return std::nullopt;
  }

  void add_tensor(const Pickled& object) {
    const std::optional<DType> dtype = dtype_of(object);
    if (!dtype) {
      tree_.add_object(object.describe());
      return;
    }
    const Value& id = need(need(object.argument(0)).argument(2)).value;
    const int64_t first = count_in(object.argument(1));
    Shape shape = counts_in(object.argument(2));
    Shape strides = counts_in(object.argument(3));
    if (!id.holds<std::string>() || shape.size() != strides.size()) {
      malformed();
    }
    const ZipEntry& stored = entry("data/" + id.string());
    auto last = static_cast<double>(first);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      last += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
    }
    if (std::ranges::count(shape, 0) == 0 &&
        (last + 1) * static_cast<double>(size_of(*dtype)) > static_cast<double>(stored.size)) {
      sdk::damaged(tree_.where(), "it reaches past the end of its storage");
    }
    const auto kind = is_in_c_order(shape, strides) ? Storage::Kind::dense : Storage::Kind::strided;
    tree_.add(Tensor{*dtype,
                     std::move(shape),
                     {.kind = kind,
                      .offset = stored.offset + (first * size_of(*dtype)),
                      .strides = std::move(strides)}});
  }

  const sdk::File* file_;
  std::map<std::string, ZipEntry> entries_;
  /// The archive's top folder, with its trailing slash.
  std::string folder_;
  TreeBuilder tree_;
};

}  // namespace

std::optional<Contents> survey_torch_archive(const sdk::File& file) {
  std::map<std::string, ZipEntry> entries = read_zip_directory(file);
  for (const auto& [name, entry] : entries) {
    if (std::string folder = name.substr(0, name.find('/') + 1);
        name.substr(folder.size()) == pickle_name) {
      return Archive(file, std::move(entries), std::move(folder)).survey();
    }
  }
  return std::nullopt;
}

}  // namespace trainer::mdl::foreign
