// What an optimizer keeps between updates, in fp32, in bf16 or packed, and how it is rounded.
#pragma once

#include <cstdint>
#include <utility>

#include <ATen/core/Tensor.h>

#include <trainer/api/packed_arrays.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/sdk/ops/rounding_noise.h>

namespace trainer::sdk {

/// Where a tensor's stochastic rounding gets its bits: a pure function of the parameter, the number
/// of the update and the element.
struct Noise {
  uint64_t key = 0;
  /// An int64 scalar, as in `Update`. Undefined to round to the nearest.
  at::Tensor count;
  /// The index of the tensor's first element.
  int64_t first = 0;
  NoiseFor use = NoiseFor::weight;

  /// For this worker's slice.
  static Noise of(const Parameter& parameter, const at::Tensor& count, NoiseFor use);
};

struct Stored {
  at::Tensor tensor;
  /// If it is not `none`, the tensor has the bytes of rows with so many values.
  Packing packing = Packing::none;
  int64_t columns = 0;

  /// A moment of `parameter`, which is packed if it holds bytes.
  static Stored moment(const at::Tensor& tensor, const Parameter& parameter, NoiseFor which);

  /// Those of its values.
  Shape sizes() const;
  /// Whether a kernel can take it: it is contiguous, with values of these sizes.
  bool is_dense(at::IntArrayRef expected) const;

  // In plain ATen.

  /// In fp32.
  at::Tensor values() const;
  /// Only bf16 and the packings of moments can be rounded with noise, and the latter must be.
  void store_unless(const at::Tensor& skip, const at::Tensor& values, const Noise& noise) const;
};

/// The packings of Adam's moments.
constexpr Packing packing_for(NoiseFor moment) {
  return moment == NoiseFor::second_moment ? Packing::fourth_root8 : Packing::root8;
}

/// `dropout_bits` on int64 tensors that hold 32-bit words, with the two words of its key apart.
at::Tensor random_words(const at::Tensor& index, const at::Tensor& low, const at::Tensor& high);

}  // namespace trainer::sdk
