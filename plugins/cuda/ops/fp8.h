// A linear layer's matmuls in fp8, by the SDK's recipe, on LibTorch's `_scaled_mm`.
#pragma once

#include <trainer/api/tensor/parameter.h>

#include "engine.h"

namespace trainer::cuda {

/// A matrix [rows, columns] in fp8, in the layouts that are needed.
struct Fp8Matrix {
  at::Tensor plain;
  /// [columns, rows padded with zeros]
  at::Tensor transposed;
  at::Tensor inverse_scale;
};

/// The op's precision, unless the layer has to stay in full precision or is too small to gain.
MatmulPrecision precision_for(Engine& engine, const sdk::Linear& op);

class Fp8Linear {
 public:
  /// `keeps_input` is for a backward pass that will need the weight's gradient.
  Fp8Linear(const Engine& engine, const sdk::Linear& op, bool keeps_input);

  /// Call it at once, unless the forward pass is exact. `bias` may be undefined.
  void forward(const at::Tensor& bias, const at::Tensor& output);

  /// `remake_input` is empty if the input was kept, or the weight is frozen. `passed`, the input's
  /// gradient, may be undefined.
  void backward(const at::Tensor& incoming, const sdk::Remake& remake_input,
                const at::Tensor& passed) const;

 private:
  const Fp8Matrix& weights() const;

  const Engine* engine_;
  Parameter* weight_;
  bool is_backward_only_;
  Fp8Matrix input_;
};

}  // namespace trainer::cuda
