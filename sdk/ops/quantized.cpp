#include <trainer/sdk/ops/quantized.h>

#include <bit>
#include <utility>
#include <vector>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include <trainer/sdk/ops/backward.h>

namespace trainer::sdk {
namespace {

at::Tensor in_runs_of(int64_t length, const at::Tensor& rows) {
  return at::constant_pad_nd(rows, {0, (length - (rows.size(1) % length)) % length})
      .unflatten(1, {-1, length});
}

/// It is not normalised, so the product of two rotated operands is `block` times too large.
at::Tensor rotation() {
  using int8_recipe::block;
  at::Tensor matrix = at::empty({block, block}, at::kFloat);
  for (unsigned from = 0; from < block; ++from) {
    for (unsigned to = 0; to < block; ++to) {
      matrix.mutable_data_ptr<float>()[(from * block) + to] =
          std::popcount(from & to) % 2 == 0 ? 1 : -1;
    }
  }
  return matrix;
}

at::Tensor through_int8(const at::Tensor& rows, int levels) {
  const at::Tensor rotated = in_runs_of(int8_recipe::block, rows.to(at::kFloat))
                                 .matmul(rotation().to(rows.device()))
                                 .flatten(1);
  const at::Tensor spans = in_runs_of(int8_recipe::span_of(rows.size(1)), rotated);
  const at::Tensor scales =
      spans.abs().amax(2, /*keepdim=*/true).clamp_min(int8_recipe::least_magnitude).div(levels);
  return spans.div(scales).round().mul(scales).flatten(1);
}

at::Tensor through_fp8(const at::Tensor& values, bool is_gradient) {
  const double largest = is_gradient ? 57344 : 448;
  const at::Tensor scale = values.abs()
                               .max()
                               .to(at::kDouble)
                               .clamp_min(least_fp8_magnitude)
                               .reciprocal()
                               .mul(largest)
                               .to(at::kFloat);
  return values.to(at::kFloat)
      .mul(scale)
      .clamp(-largest, largest)
      .to(is_gradient ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn)
      .to(at::kFloat)
      .div(scale);
}

/// As `int8_matmul`, in either format.
at::Tensor matmul_in(MatmulFormat format, const at::Tensor& left, const at::Tensor& right,
                     bool left_is_gradient) {
  if (format == MatmulFormat::int8) {
    return int8_matmul(left, right);
  }
  return through_fp8(left, left_is_gradient).mm(through_fp8(right, false).t());
}

at::Tensor as_rows(const at::Tensor& tensor) {
  return tensor.tensor_data().reshape({-1, tensor.size(-1)});
}

}  // namespace

OpFeatures features_of(const MatmulPrecision& precision, OpFeatures others) {
  if (precision.quantizes()) {
    others.push_back(precision.format == MatmulFormat::int8 ? int8_feature : fp8_feature);
  }
  return others;
}

at::Tensor int8_matmul(const at::Tensor& left, const at::Tensor& right, int right_levels) {
  return through_int8(left, int8_recipe::levels)
      .mm(through_int8(right, right_levels).t())
      .div_(int8_recipe::block);
}

at::Tensor linear_in(const MatmulPrecision& precision, const at::Tensor& input,
                     const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& targets) {
  const at::ScalarType dtype = input.scalar_type();
  const auto in_full = [dtype](const at::Tensor& x, const at::Tensor& w, const at::Tensor& b) {
    return at::linear(x, w.to(dtype), b.defined() ? b.to(dtype) : b);
  };
  if (!precision.quantizes() || input.numel() == 0) {
    return in_full(input, weight, bias);
  }
  const at::Tensor x = as_rows(input);
  const at::Tensor w = weight.tensor_data();
  const at::Tensor b = bias.defined() ? bias.tensor_data() : bias;
  at::Tensor rows =
      precision.is_backward_only ? in_full(x, w, b) : matmul_in(precision.format, x, w, false);
  if (!precision.is_backward_only && b.defined()) {
    rows.add_(b);
  }
  std::vector<int64_t> sizes = input.sizes().vec();
  sizes.back() = w.size(0);
  at::Tensor output = rows.to(dtype).view(sizes).variable_data();
  if (!needs_backward({input, weight, bias}, {})) {
    return output;
  }
  attach_backward({input, weight, bias}, {output},
                  [=, format = precision.format, trains = weight.requires_grad(),
                   shape = input.sizes().vec()](const std::vector<at::Tensor>& gradients) {
                    const at::Tensor whole = as_rows(gradients[0]).to(at::kFloat);
                    const at::Tensor rest =
                        targets.defined() ? whole.scatter(1, targets.reshape({-1, 1}), 0) : whole;
                    const auto times = [&](const at::Tensor& quantized, const at::Tensor& all,
                                           const at::Tensor& right) {
                      const at::Tensor product = matmul_in(format, quantized, right.t(), true);
                      return targets.defined()
                                 ? product.addmm(all.sub(quantized), right.to(at::kFloat))
                                 : product;
                    };
                    return std::vector{times(rest, whole, w).to(dtype).view(shape),
                                       trains ? times(rest.t(), whole.t(), x) : at::Tensor(),
                                       b.defined() ? whole.sum(0) : at::Tensor()};
                  });
  return output;
}

}  // namespace trainer::sdk
