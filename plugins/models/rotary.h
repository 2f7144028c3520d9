// The cosines and sines that attention takes for rotary positions.
#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::models {

/// The `rotary` argument of attention, made on first use, when the device is known.
class RotaryTable {
 public:
  RotaryTable(const sdk::DecoderSpec& spec, int64_t positions);

  const at::Tensor& on(c10::Device device);

 private:
  /// In radians per position, one for each pair of a head's channels.
  std::vector<double> frequencies_;
  int64_t positions_;
  at::Tensor table_;
};

}  // namespace trainer::models
