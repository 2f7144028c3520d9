// The dropout mask of one sequence: each element's factor is 0 or 1 / (1 - p).
#pragma once

#include <trainer/sdk/ops/dropout_bits.h>

#include "kernels.h"
#include "simd.h"

namespace trainer::cpu::TRAINER_ISA {

class RowMask {
 public:
  RowMask(const Mask& mask, int64_t row)
      : active_(mask.row_keys != nullptr),
        key_(active_ ? static_cast<uint64_t>(mask.row_keys[row]) ^ mask.site_key : 0),
        threshold_(sdk::dropout_threshold(mask.probability)),
        scale_(static_cast<float>(1 / (1 - mask.probability))) {}

  bool active() const { return active_; }

  /// The factors of the sequence's elements `first`, `first + step`, ...
  Floats factors(int64_t first, int64_t step = 1) const {
    const Words index = static_cast<uint32_t>(first) +
                        (reinterpret_cast<Words>(lane_numbers()) * static_cast<uint32_t>(step));
    return sdk::dropout_bits(key_, index) >= threshold_ ? splat(scale_) : Floats{};
  }

  Floats apply(Floats values, int64_t first) const {
    return active_ ? values * factors(first) : values;
  }

 private:
  bool active_;
  uint64_t key_;
  uint32_t threshold_;
  float scale_;
};

}  // namespace trainer::cpu::TRAINER_ISA
