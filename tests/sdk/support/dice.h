// Seeded inputs for tests of arrays, and the plainest way to slice them.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <string_view>

#include <trainer/api/state.h>

namespace trainer::testing {

/// Draws the same on every standard library, which the standard distributions do not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t below(size_t bound) { return static_cast<int64_t>(engine_() % bound); }

  std::string bytes(size_t count) {
    std::string drawn(count + sizeof(uint64_t), '\0');
    for (size_t offset = 0; offset < count; offset += sizeof(uint64_t)) {
      const uint64_t word = engine_();
      std::memcpy(&drawn[offset], &word, sizeof(word));
    }
    drawn.resize(count);
    return drawn;
  }

  /// It may be empty.
  Slice slice_of(const Shape& shape) {
    Slice slice;
    for (const int64_t extent : shape) {
      const int64_t one = below(extent + 1);
      const int64_t other = below(3) == 0 ? extent : below(extent + 1);
      slice.start.push_back(std::min(one, other));
      slice.extent.push_back(std::abs(one - other));
    }
    return slice;
  }

 private:
  std::mt19937_64 engine_;
};

/// A slice of an array's bytes, taken in the plainest way.
inline std::string cut(std::string_view elements, const Shape& shape, const Slice& slice,
                       size_t axis = 0) {
  if (axis == shape.size() || elements.empty()) {
    return std::string(elements);
  }
  const size_t row = elements.size() / shape[axis];
  std::string rows;
  for (int64_t index = 0; index < slice.extent[axis]; ++index) {
    rows += cut(elements.substr((slice.start[axis] + index) * row, row), shape, slice, axis + 1);
  }
  return rows;
}

}  // namespace trainer::testing
