// Builds the Contents of a foreign file while its tree is parsed.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "contents.h"

namespace trainer::mdl::foreign {

struct Tensor {
  DType dtype = DType::float32;
  Shape shape;
  Storage storage;

  static Tensor constant(DType dtype, Shape shape, double value);
};

/// The type that PyTorch prints as "torch.float32".
std::optional<DType> torch_dtype(std::string_view name);

/// Collects a tree, depth first. A few bytes of a pickle can describe one without end, so it throws
/// Damage past a limit on depth and on size.
class TreeBuilder {
 public:
  enum class Branch { dict, list, tuple };

  explicit TreeBuilder(std::string file) : file_(std::move(file)) {}

  /// The key that Cerebras gives the node that is to be added.
  std::string key() const { return key_of(path_); }
  /// The file and that key, for messages.
  std::string where() const;

  // Each of these functions adds the node at the current path.

  /// Both call `add_child(index)` for each item.
  void add_dict(size_t size, const std::function<Value(size_t)>& key_at,
                const std::function<void(size_t)>& add_child);
  void add_sequence(Branch type, size_t size, const std::function<void(size_t)>& add_child);
  void add(Tensor tensor);
  /// An empty value is None.
  void add(const Value& scalar);
  /// Adds a leaf that is not read. `what` describes it: "a pickled object".
  void add_object(std::string_view what);

  Contents finish(std::string format) &&;

 private:
  void add_branch(Branch type, size_t size, const std::function<std::string(size_t)>& key_at,
                  const std::function<void(size_t)>& add_child);
  /// Counts a leaf that takes so many bytes beside its path, and returns our path for it.
  StatePath leaf(size_t bytes = 0);
  StatePath node(size_t bytes);

  std::string file_;
  StatePath path_;
  Contents contents_;
  size_t bytes_ = 0;
  size_t objects_ = 0;
};

}  // namespace trainer::mdl::foreign
