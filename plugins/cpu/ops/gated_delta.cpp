// The two ops of a gated delta layer.
#include <trainer/sdk/ops/gated_delta.h>

#include <array>
#include <memory>

#include "documents.h"
#include "tensors.h"

namespace trainer::cpu {
namespace {

std::optional<at::Tensor> convolution(Engine& engine, const sdk::CausalConvolution& op) {
  if (!is_activation(op.input) || op.input.dim() != 3 || !segments_fit(op.segments, op.input) ||
      !is_dense(op.weight, at::kFloat, {op.input.size(2), op.weight.size(-1)})) {
    return std::nullopt;
  }
  const at::Tensor weight = op.weight.detach().t().clone(at::MemoryFormat::Contiguous);
  const ConvolutionCall call{
      .tokens = matrix_of(op.input).rows,
      .tokens_per_row = op.input.size(1),
      .segments = op.segments.defined() ? op.segments.const_data_ptr<int64_t>() : nullptr,
      .channels = weight.size(1),
      .taps = weight.size(0),
      .input = values_of(op.input),
      .weight = floats_of(weight)};
  at::Tensor output = empty_like(op.input);
  engine.times.measure("convolution", [&] { engine.kernels.convolve(call, values_of(output)); });
  if (sdk::needs_backward({op.input, op.weight}, {})) {
    sdk::attach_backward({op.input, op.weight}, {output},
                         [&engine, call, segments = op.segments, weight,
                          input = Kept(op.input)](const Tensors& gradients) {
                           const at::Tensor incoming = gradients[0].contiguous();
                           const at::Tensor passed = empty_like(input.get());
                           const at::Tensor weight_gradient = empty_like(weight);
                           engine.times.measure("convolution backward", [&] {
                             engine.kernels.convolve_backward(call, values_of(incoming),
                                                              values_of(passed),
                                                              floats_of(weight_gradient));
                           });
                           return Tensors{passed, weight_gradient.t()};
                         });
  }
  return output;
}

bool can_recur(const sdk::DeltaRule& op) {
  const sdk::DeltaHeads& heads = op.heads;
  if (!is_activation(op.qkv) || op.qkv.dim() != 3 || heads.key_heads < 1 ||
      heads.value_heads % heads.key_heads != 0 ||
      op.qkv.size(2) != (2 * heads.key_width()) + heads.value_width()) {
    return false;
  }
  const std::array gates{op.qkv.size(0), op.qkv.size(1), heads.value_heads};
  return is_dense(op.log_decays, at::kFloat, gates) && is_dense(op.betas, at::kFloat, gates) &&
         segments_fit(op.segments, op.qkv) &&
         (!op.state.defined() ||
          (!op.segments.defined() &&
           is_dense(op.state, at::kFloat,
                    {op.qkv.size(0), heads.value_heads, heads.key_dim, heads.value_dim})));
}

std::optional<at::Tensor> delta_rule(Engine& engine, const sdk::DeltaRule& op) {
  if (!can_recur(op)) {
    return std::nullopt;
  }
  const auto documents =
      std::make_shared<const Documents>(documents_of(op.segments, token_sizes(op.qkv)));
  const DeltaCall call{.documents = *documents,
                       .key_heads = op.heads.key_heads,
                       .value_heads = op.heads.value_heads,
                       .key_dim = op.heads.key_dim,
                       .value_dim = op.heads.value_dim,
                       .eps = static_cast<float>(sdk::DeltaRule::eps),
                       .qkv = values_of(op.qkv),
                       .log_decays = floats_of(op.log_decays),
                       .betas = floats_of(op.betas)};
  at::Tensor output = empty_with_width(op.qkv, op.heads.value_width(), op.qkv.scalar_type());
  // The three matmuls with the state.
  const double flops = 6.0 * output.numel() * call.key_dim;
  engine.times.measure("delta rule", flops, [&] {
    engine.kernels.delta_rule(call, values_of(output), floats_of(op.state));
  });
  if (!sdk::needs_backward({op.qkv, op.log_decays, op.betas}, {})) {
    return output;
  }
  const std::array kept{Kept(op.qkv), Kept(op.log_decays), Kept(op.betas)};
  sdk::attach_backward({op.qkv, op.log_decays, op.betas}, {output},
                       [&engine, call, flops, documents, kept](const Tensors& gradients) {
                         const at::Tensor incoming = gradients[0].contiguous();
                         Tensors passed{empty_like(kept[0].get()), empty_like(kept[1].get()),
                                        empty_like(kept[2].get())};
                         engine.times.measure("delta rule backward", 2 * flops, [&] {
                           engine.kernels.delta_rule_backward(
                               call, {values_of(incoming), values_of(passed[0]),
                                      floats_of(passed[1]), floats_of(passed[2])});
                         });
                         return passed;
                       });
  return output;
}

}  // namespace

void provide_gated_delta(OpTable& ops, Engine& engine) {
  provide(ops, engine, convolution);
  provide(ops, engine, delta_rule);
}

}  // namespace trainer::cpu
