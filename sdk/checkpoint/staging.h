// Copies the state aside, so that training can continue while a checkpoint is written.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include <trainer/api/state.h>

namespace trainer::sdk {

/// The elements of an array that lies in host memory.
inline std::span<const std::byte> bytes_of(const StateArray& array) {
  return {static_cast<const std::byte*>(array.data), array.bytes()};
}

/// Calls `work(array, offset, size)` for pieces that cover the bytes of these arrays in host
/// memory, on a few threads: one alone cannot keep the memory busy, least of all beside training.
void for_each_piece(std::span<const StateArray* const> arrays,
                    const std::function<void(const StateArray&, size_t, size_t)>& work);

/// What `Copy::changing_arrays` copies beyond the arrays on a device.
size_t changing_host_bytes(const StateTree& state);

/// One buffer of host memory that holds a state while it is written, reused from save to save.
class Staging {
 public:
  /// Which arrays to copy. Every choice includes all arrays that are on a device.
  enum class Copy { all_arrays, changing_arrays, device_arrays };

  struct Result {
    /// Whether every array was copied, except for duplicates and constants.
    bool copied_all = true;
    /// Whether all copied arrays were found to be finite.
    bool are_finite = true;
  };

  /// Copies arrays into the buffer and points them there, which invalidates the previous copy.
  /// Duplicates stay where they are.
  Result take_in(StateTree& state, Copy which);

 private:
  std::shared_ptr<std::byte> buffer_;
  size_t capacity_ = 0;
};

}  // namespace trainer::sdk
