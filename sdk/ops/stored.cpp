#include <trainer/sdk/ops/stored.h>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/packed_tensors.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::sdk {
namespace {

constexpr int64_t word_mask = 0xffffffff;

at::Tensor mix_words(at::Tensor bits) {
  bits = ((bits ^ bits.bitwise_right_shift(16)) * int64_t{dropout_factor_1}) & word_mask;
  bits = ((bits ^ bits.bitwise_right_shift(15)) * int64_t{dropout_factor_2}) & word_mask;
  return bits ^ bits.bitwise_right_shift(15);
}

at::Tensor noise_like(const at::Tensor& values, const Noise& noise) {
  const at::Tensor index =
      at::arange(noise.first, noise.first + values.numel(), noise.count.options());
  const at::Tensor bits =
      random_words(index, noise.count.new_full({}, static_cast<int64_t>(noise.key & word_mask)),
                   mix_words(noise.count & word_mask) ^ static_cast<int64_t>(noise.key >> 32U))
          .view(values.sizes());
  if (noise.use == NoiseFor::weight) {
    return bits & 0xffff;
  }
  return (bits.bitwise_right_shift(noise.use == NoiseFor::first_moment ? 8 : 16) & 0xff00) | 0x80;
}

at::Tensor in_bf16(const at::Tensor& values, const at::Tensor& noise) {
  const at::Tensor cut = (values.view(at::kInt) + noise.to(at::kInt)) & -0x10000;
  return at::where(values.isnan(), values, cut.view(at::kFloat)).to(at::kBFloat16);
}

at::Tensor packed_moment(const at::Tensor& values, Packing packing, const at::Tensor& noise) {
  const auto blocks_of = [](const at::Tensor& rows) {
    const int64_t lacking = (packed_block - (rows.size(-1) % packed_block)) % packed_block;
    return at::constant_pad_nd(rows, {0, lacking}).reshape({-1, packed_block});
  };
  const at::Tensor blocks = blocks_of(values);
  const at::Tensor scales = blocks.abs().amax(1, /*keepdim=*/true);
  const at::Tensor roots =
      (blocks.abs() * scales.clamp_min(least_packed_scale).reciprocal()).sqrt();
  const float levels = levels_of(packing);
  at::Tensor codes = ((packing == Packing::root8 ? roots : roots.sqrt()) * levels)
                         .add(blocks_of(noise).to(at::kFloat), 0x1p-16)
                         .floor()
                         .clamp_max(levels);
  codes = packing == Packing::root8 ? codes * blocks.sign() : codes.maximum(blocks.sign());
  return at::cat({scales.view(at::kByte), (codes.to(at::kInt) & 0xff).to(at::kByte)}, 1);
}

}  // namespace

at::Tensor random_words(const at::Tensor& index, const at::Tensor& low, const at::Tensor& high) {
  return mix_words(mix_words((index + low) & word_mask) ^ high);
}

Noise Noise::of(const Parameter& parameter, const at::Tensor& count, NoiseFor use) {
  int64_t first = 0;
  for (size_t axis = 0; axis < parameter.shape().size(); ++axis) {
    first = (first * parameter.shape()[axis]) + parameter.slice().start[axis];
  }
  return {random::derive(random::derive(0, "rounding"), parameter.name()), count, first, use};
}

Stored Stored::moment(const at::Tensor& tensor, const Parameter& parameter, NoiseFor which) {
  return tensor.scalar_type() == at::kByte ? Stored{tensor, packing_for(which), parameter.columns()}
                                           : Stored{tensor};
}

Shape Stored::sizes() const {
  Shape all = tensor.sizes().vec();
  if (packing != Packing::none) {
    all.back() = columns;
  }
  return all;
}

bool Stored::is_dense(at::IntArrayRef expected) const {
  const at::ScalarType dtype = tensor.scalar_type();
  return (packing != Packing::none ? dtype == at::kByte && columns == expected.back()
                                   : dtype == at::kFloat || dtype == at::kBFloat16) &&
         tensor.is_contiguous() && tensor.numel() > 0 &&
         tensor.sizes() == at::IntArrayRef(packed(expected.vec(), packing));
}

at::Tensor Stored::values() const {
  return packing != Packing::none ? unpacked(tensor, packing, columns) : tensor.to(at::kFloat);
}

void Stored::store_unless(const at::Tensor& skip, const at::Tensor& values,
                          const Noise& noise) const {
  at::Tensor rounded = values;
  if (packing != Packing::none) {
    rounded = packed_moment(values, packing, noise_like(values, noise)).view(tensor.sizes());
  } else if (tensor.scalar_type() == at::kBFloat16 && noise.count.defined()) {
    rounded = in_bf16(values.contiguous(), noise_like(values, noise));
  }
  sdk::store_unless(skip, tensor, rounded);
}

}  // namespace trainer::sdk
