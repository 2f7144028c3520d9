// The state of a run: the one tree that checkpointers store and restore. It needs no LibTorch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/value.h>

namespace trainer {

enum class DType : uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float8_e4m3fn,
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
};

/// NumPy's name: "bool", "int32", "bfloat16".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
size_t size_of(DType dtype);

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
/// "[3, 4]"
std::string describe(const Shape& shape);

/// A rectangular part of an array.
struct Slice {
  Shape start;
  Shape extent;

  static Slice whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  bool operator==(const Slice&) const = default;
};

/// Keys from the root to a leaf: {"optimizer", "exp_avg", "norm.weight"}.
using StatePath = std::vector<std::string>;

/// The keys joined by slashes.
std::string describe(const StatePath& path);

/// Moves bytes between the host and wherever a backend keeps tensors. Any thread may call it, on
/// arrays that no queued work is writing, and each copy is complete on return.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  /// Whether the host may use an array's `data` directly.
  virtual bool is_host() const = 0;
  /// Host memory that is fast to copy into. Allocating may be slow, so keep it.
  virtual std::shared_ptr<std::byte> allocate_staging(size_t bytes) = 0;
  virtual void to_host(const void* source, std::span<std::byte> destination) = 0;
  virtual void from_host(std::span<const std::byte> source, void* destination) = 0;
};

/// For arrays in ordinary memory.
DeviceMemory& host_memory();

/// This worker's part of one array. `data` holds the slice, contiguous and in C order.
struct StateArray {
  StatePath path;
  DType dtype = DType::float32;
  Shape shape;
  Slice slice;
  void* data = nullptr;
  DeviceMemory* memory = nullptr;
  /// Another worker has the same bytes, and saves them. The other slices tile the array.
  bool is_duplicate = false;
  /// It does not change while the checkpointer lives, so a save needs no copy of it.
  bool is_constant = false;

  size_t bytes() const { return static_cast<size_t>(element_count(slice.extent)) * size_of(dtype); }
};

/// Booleans, integers, floats and strings.
using StateScalars = std::map<StatePath, Value>;

/// Its roots are `model`, `optimizer`, `scheduler`, `scaler`, `data`, `transforms`, `step` and
/// `run`.
struct StateTree {
  std::vector<StateArray> arrays;
  StateScalars scalars;
};

/// Optional, for a component of any kind that has scalars to carry over a resume. The host stores
/// them under the component's own root. Of the schedulers, it asks only `[scheduler]` itself.
class Stateful {
 public:
  static constexpr std::string_view id = "stateful/1";

  virtual StateScalars save_state() const = 0;
  virtual void restore_state(const StateScalars& scalars) = 0;

 protected:
  ~Stateful() = default;
};

}  // namespace trainer
