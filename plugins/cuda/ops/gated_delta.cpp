// The ops of a gated delta layer run on their references, which are batched matmuls over chunks.
// Autograd would keep about ten times their inputs, so the backward pass computes them again.
#include <trainer/sdk/ops/gated_delta.h>

#include "recompute.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

at::Tensor run_twice(const Tensors& inputs, const PlainCode& code) {
  const Tensors kept = data_of_all(inputs);
  at::Tensor output = code(kept).tensor_data();
  if (std::ranges::any_of(inputs,
                          [](const auto& input) { return sdk::needs_backward({input}, {}); })) {
    sdk::attach_backward(inputs, {output}, [kept, code](const Tensors& gradients) {
      return gradients_of(code, kept, gradients[0]);
    });
  }
  return output;
}

std::optional<at::Tensor> convolution(Engine& /*engine*/, const sdk::CausalConvolution& op) {
  // A copy, since a sharded parameter is freed before the backward pass.
  return run_twice({op.input, op.weight.clone()}, [segments = op.segments](const Tensors& inputs) {
    return sdk::CausalConvolution{inputs[0], inputs[1], segments}.reference();
  });
}

std::optional<at::Tensor> delta_rule(Engine& /*engine*/, const sdk::DeltaRule& op) {
  return run_twice({op.qkv, op.log_decays, op.betas}, [heads = op.heads, segments = op.segments,
                                                       state = op.state](const Tensors& inputs) {
    return sdk::DeltaRule{inputs[0], inputs[1], inputs[2], heads, segments, state}.reference();
  });
}

}  // namespace

void provide_gated_delta(OpTable& ops, Engine& engine) {
  provide(ops, engine, convolution);
  provide(ops, engine, delta_rule);
}

}  // namespace trainer::cuda
