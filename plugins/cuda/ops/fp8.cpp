#include "fp8.h"

#include <algorithm>
#include <format>
#include <optional>
#include <utility>

#include <ATen/ops/_scaled_mm.h>

#include <trainer/api/log.h>

#include "products.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

/// Allocates the layouts that are asked for.
Fp8Matrix room_for(const at::Tensor& matrix, at::ScalarType format, bool plain, bool transposed) {
  const int64_t padded = (matrix.size(0) + fp8_multiple - 1) / fp8_multiple * fp8_multiple;
  return {plain ? matrix.new_empty(matrix.sizes(), format) : at::Tensor(),
          transposed ? matrix.new_empty({matrix.size(1), padded}, format) : at::Tensor(),
          empty_floats({}, matrix)};
}

void cast_into(const Engine& engine, const at::Tensor& matrix, const Fp8Matrix& to) {
  const at::Tensor& any = to.plain.defined() ? to.plain : to.transposed;
  const at::Tensor partials = empty_floats({most_fp8_partials}, matrix);
  engine.kernels.cast_to_fp8({.input = matrix_of(matrix),
                              .is_e5m2 = any.scalar_type() == at::kFloat8_e5m2,
                              .least_magnitude = static_cast<float>(sdk::least_fp8_magnitude),
                              .partials = floats_of(partials),
                              .plain = data_of(to.plain),
                              .transposed = data_of(to.transposed),
                              .padded_rows = to.transposed.defined() ? to.transposed.size(1) : 0,
                              .inverse_scale = floats_of(to.inverse_scale)});
}

Fp8Matrix in_fp8(const Engine& engine, const at::Tensor& matrix, at::ScalarType format, bool plain,
                 bool transposed) {
  if (!plain && !transposed) {
    return {};
  }
  Fp8Matrix result = room_for(matrix, format, plain, transposed);
  cast_into(engine, matrix, result);
  return result;
}

struct Fp8Factor {
  at::Tensor values;
  at::Tensor inverse_scale;
};

/// result = left rightᵀ + bias. Fast accumulation is too coarse for gradients.
void multiply_scaled(const Fp8Factor& left, const Fp8Factor& right, at::Tensor result,
                     bool accumulates_fast, const std::optional<at::Tensor>& bias = {}) {
  at::_scaled_mm_out(result, left.values, right.values.t(), left.inverse_scale, right.inverse_scale,
                     bias, {}, result.scalar_type(), accumulates_fast);
}

}  // namespace

MatmulPrecision precision_for(Engine& engine, const sdk::Linear& op) {
  if (!op.precision.quantizes() || !engine.has(Part::fp8)) {
    return {};
  }
  const at::Tensor& master = op.weight->master();
  const bool has_whole_runs =
      master.size(0) % fp8_multiple == 0 && op.weight->columns() % fp8_multiple == 0;
  if (has_whole_runs && std::min(master.size(0), op.weight->columns()) >= engine.least_fp8_width &&
      are_aligned(master.const_data_ptr())) {
    return op.precision;
  }
  if (!std::exchange(engine.has_left_out_fp8, true)) {
    log::info(
        std::format("{} and layers like it do not use fp8, which needs widths that are multiples "
                    "of {} and at least backend.fp8_min_width = {}",
                    op.weight->name(), fp8_multiple, engine.least_fp8_width));
  }
  return {};
}

Fp8Linear::Fp8Linear(const Engine& engine, const sdk::Linear& op, bool keeps_input)
    : engine_(&engine),
      weight_(op.weight),
      is_backward_only_(op.precision.is_backward_only),
      input_(in_fp8(engine, flat(op.input), at::kFloat8_e4m3fn, !is_backward_only_, keeps_input)) {}

void Fp8Linear::forward(const at::Tensor& bias, const at::Tensor& output) {
  // cuBLASLt adds no bias to an fp32 result.
  const bool adds_bias = bias.defined() && output.scalar_type() != at::kFloat;
  const Fp8Matrix& weight = weights();
  multiply_scaled({std::exchange(input_.plain, {}), input_.inverse_scale},
                  {weight.plain, weight.inverse_scale}, output, /*accumulates_fast=*/true,
                  adds_bias ? std::optional(bias) : std::nullopt);
  if (bias.defined() && !adds_bias) {
    output.add_(bias);
  }
}

void Fp8Linear::backward(const at::Tensor& incoming, const sdk::Remake& remake_input,
                         const at::Tensor& passed) const {
  const bool trains = weight_->trainable();
  const Fp8Matrix gradient = in_fp8(*engine_, incoming, at::kFloat8_e5m2, passed.defined(), trains);
  if (trains) {
    const Fp8Matrix input =
        remake_input ? in_fp8(*engine_, flat(remake_input()), at::kFloat8_e4m3fn, false, true)
                     : input_;
    // `_scaled_mm` cannot add to its result. What is added afterwards has half the bytes in bf16,
    // whose rounding is slight beside fp8's.
    const auto [sum, overwrite] = weight_->gradient_target();
    const bool is_direct = overwrite && are_aligned(sum.const_data_ptr());
    const at::Tensor result = is_direct ? sum : sum.new_empty(sum.sizes(), at::kBFloat16);
    multiply_scaled({gradient.transposed, gradient.inverse_scale},
                    {input.transposed, input.inverse_scale}, result, false);
    if (!is_direct) {
      overwrite ? sum.copy_(result) : sum.add_(result);
    }
  }
  if (passed.defined()) {
    const Fp8Matrix& weight = weights();
    multiply_scaled({gradient.plain, gradient.inverse_scale},
                    {weight.transposed, weight.inverse_scale}, passed, false);
  }
}

// The copy stays where it is, since a recorded graph has its address.
const Fp8Matrix& Fp8Linear::weights() const {
  Shadow& shadow = shadow_of(*weight_);
  const bool lacks_room =
      !shadow.fp8.inverse_scale.defined() || (!is_backward_only_ && !shadow.fp8.plain.defined());
  if (std::exchange(shadow.fp8_version, weight_->version()) != weight_->version() || lacks_room) {
    const at::Tensor values = weight_->packing() != Packing::none
                                  ? weights_in(*engine_, at::kBFloat16, *weight_)
                                  : weight_->master();
    if (lacks_room) {
      shadow.fp8 = room_for(values, at::kFloat8_e4m3fn, !is_backward_only_, true);
    }
    cast_into(*engine_, values, shadow.fp8);
  }
  return shadow.fp8;
}

}  // namespace trainer::cuda
