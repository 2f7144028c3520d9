#include "foreign/tree_builder.h"

#include <algorithm>
#include <cstring>
#include <format>
#include <set>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/elements.h>

namespace trainer::mdl::foreign {
namespace {

constexpr size_t most_depth = 64;
constexpr size_t most_bytes = size_t{256} << 20U;
constexpr size_t bytes_of_a_node = 256;

/// Formats a key as Python prints it.
std::string text_of(const Value& key) {
  if (key.empty()) {
    return "None";
  }
  if (key.holds<bool>()) {
    return key.boolean() ? "True" : "False";
  }
  return key.holds<std::string>() ? key.string() : key.to_toml();
}

}  // namespace

Tensor Tensor::constant(DType dtype, Shape shape, double value) {
  std::string element(size_of(dtype), '\0');
  if (sdk::is_real(dtype) && element.size() > 1) {
    sdk::encode({&value, 1}, dtype, std::as_writable_bytes(std::span(element)));
  } else if (value != 0) {
    if (sdk::is_real(dtype) || !(std::abs(value) <= 0x1p53)) {
      throw Error(std::format("a constant tensor of {} cannot be {}", name_of(dtype), value));
    }
    const auto integer = dtype == DType::boolean ? 1 : static_cast<int64_t>(value);
    std::memcpy(element.data(), &integer, element.size());
  }
  return {dtype, std::move(shape), {.kind = Storage::Kind::constant, .element = element}};
}

std::optional<DType> torch_dtype(std::string_view name) {
  constexpr std::string_view prefix = "torch.";
  return name.starts_with(prefix) ? dtype_named(name.substr(prefix.size())) : std::nullopt;
}

std::string TreeBuilder::where() const {
  constexpr size_t most_shown = 200;
  return path_.empty() ? file_ : std::format("{} ({})", file_, key().substr(0, most_shown));
}

StatePath TreeBuilder::node(size_t bytes) {
  bytes_ += bytes_of_a_node + bytes;
  for (const std::string& part : path_) {
    bytes_ += sizeof(std::string) + part.size();
  }
  if (bytes_ > most_bytes) {
    sdk::damaged(file_, std::format("its tree unfolds to more than {} bytes", most_bytes));
  }
  return with_other_root(path_);
}

StatePath TreeBuilder::leaf(size_t bytes) {
  if (path_.empty()) {
    throw Refusal(file_ + " holds a single value; a checkpoint is a dictionary of them");
  }
  return node(bytes);
}

void TreeBuilder::add_branch(Branch type, size_t size,
                             const std::function<std::string(size_t)>& key_at,
                             const std::function<void(size_t)>& add_child) {
  if (path_.size() == most_depth) {
    sdk::damaged(
        file_, std::format("its tree contains itself, or is more than {} levels deep", most_depth));
  }
  CheckpointFacts& facts = contents_.facts;
  if (StatePath path = node(0); size == 0 && !path.empty()) {
    facts.empty_leaves[path] = type == Branch::dict   ? "Dict"
                               : type == Branch::list ? "List"
                                                      : "Tuple";
  } else if (type != Branch::dict) {
    facts.lists.insert(std::move(path));
  }
  for (size_t index = 0; index < size; ++index) {
    path_.push_back(key_at(index));
    add_child(index);
    path_.pop_back();
  }
}

void TreeBuilder::add_dict(size_t size, const std::function<Value(size_t)>& key_at,
                           const std::function<void(size_t)>& add_child) {
  bool is_numbered = size > 0;
  std::set<std::string> seen;
  const auto text_at = [&](size_t index) {
    const Value key = key_at(index);
    is_numbered = is_numbered && key.holds<int64_t>();
    const auto [text, is_new] = seen.insert(text_of(key));
    if (!is_new) {
      unsupported(where(), "two keys that look alike");
    }
    return *text;
  };
  add_branch(Branch::dict, size, text_at, add_child);
  if (is_numbered) {
    contents_.facts.numbered.insert(with_other_root(path_));
  }
}

void TreeBuilder::add_sequence(Branch type, size_t size,
                               const std::function<void(size_t)>& add_child) {
  add_branch(type, size, [](size_t index) { return std::to_string(index); }, add_child);
}

void TreeBuilder::add(Tensor tensor) {
  // Chunks are not counted: a real file has many, and libhdf5 has had to find each.
  const size_t bytes = 3 * sizeof(int64_t) * tensor.shape.size();
  contents_.arrays.push_back({leaf(bytes), tensor.dtype, std::move(tensor.shape)});
  contents_.storages.push_back(std::move(tensor.storage));
}

void TreeBuilder::add(const Value& scalar) {
  if (scalar.empty()) {
    contents_.facts.empty_leaves[leaf()] = "None";
  } else {
    contents_.scalars[leaf(scalar.holds<std::string>() ? scalar.string().size() : 0)] = scalar;
  }
}

void TreeBuilder::add_object(std::string_view what) {
  if (path_.empty()) {
    throw Refusal(
        std::format("{} is {}, which is never run; a checkpoint is a dictionary", file_, what));
  }
  contents_.facts.empty_leaves[leaf()] = "Object";
  if (objects_++ == 0) {
    contents_.warning = std::format("{} is {}, which is neither run nor read", where(), what);
  }
}

Contents TreeBuilder::finish(std::string format) && {
  contents_.facts.format = std::move(format);
  if (objects_ > 1) {
    contents_.warning += std::format("; nor are {} more objects", objects_ - 1);
  }
  return std::move(contents_);
}

}  // namespace trainer::mdl::foreign
