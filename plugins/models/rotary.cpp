#include "rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

namespace trainer::models {
namespace {

// Llama 3 leaves a pair alone if it turned often within the original length, slows it by the whole
// factor if it turned rarely, and blends the two in between.
double stretched(double frequency, const sdk::RopeScaling& scaling) {
  const double slowed = frequency / scaling.factor;
  if (scaling.type == "linear") {
    return slowed;
  }
  const double turns =
      static_cast<double>(scaling.original_max_positions) * frequency / (2 * std::numbers::pi);
  const double low = scaling.low_freq_factor;
  return std::lerp(slowed, frequency,
                   std::clamp((turns - low) / (scaling.high_freq_factor - low), 0.0, 1.0));
}

}  // namespace

RotaryTable::RotaryTable(const sdk::DecoderSpec& spec, int64_t positions) : positions_(positions) {
  for (int64_t channel = 0; channel < spec.head_dim; channel += 2) {
    const double plain = std::pow(
        spec.rope_theta, -static_cast<double>(channel) / static_cast<double>(spec.head_dim));
    frequencies_.push_back(spec.rope_scaling ? stretched(plain, *spec.rope_scaling) : plain);
  }
}

const at::Tensor& RotaryTable::on(c10::Device device) {
  if (!table_.defined()) {
    const at::Tensor angles =
        at::arange(positions_, at::kDouble).outer(at::tensor(frequencies_, at::kDouble));
    table_ = at::cat({angles.cos(), angles.sin()}, 1).to(device, at::kFloat);
  }
  return table_;
}

}  // namespace trainer::models
