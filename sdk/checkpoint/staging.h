#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <trainer/api/state.h>

namespace trainer::sdk {

/// The elements of an array that lies in host memory.
inline std::span<const std::byte> bytes_of(const StateArray& array) {
  return {static_cast<const std::byte*>(array.data), array.bytes()};
}

/// One buffer of host memory that holds a state while it is written, reused from save to save.
class TRAINER_API Staging {
 public:
  enum class Copy { all_arrays, device_arrays };

  /// Copies arrays into the buffer and points them there, which ends the life of the last copy.
  /// Duplicates stay where they are. Returns whether all others were copied.
  bool take_in(StateTree& state, Copy which);

 private:
  std::shared_ptr<std::byte> buffer_;
  size_t capacity_ = 0;
};

}  // namespace trainer::sdk
