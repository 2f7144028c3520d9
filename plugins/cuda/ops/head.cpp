// The head and its loss: z = x Wᵀ, dx = dz W and dW = dzᵀ x, for x [BT, C] and W [V, C]. It takes a
// chunk of tokens at a time, and computes both gradients while it has their logits z.
#include <algorithm>

#include <ATen/ops/mul.h>

#include <trainer/sdk/precision/gpu_memory.h>

#include "products.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

// The last three tensors may be undefined; see CrossEntropyCall.
struct Chunk {
  at::Tensor logits;
  int64_t vocabulary;
  at::Tensor targets;
  at::Tensor weights;
  at::Tensor losses;
  at::Tensor correct;
  at::Tensor loss_gradient;
  at::Tensor scales;
  double softcap;
};

void score_in_aten(const Chunk& chunk) {
  const at::Tensor logits = chunk.logits.narrow(1, 0, chunk.vocabulary);
  const at::Tensor targets = chunk.targets.unsqueeze(1);
  const at::Tensor capped = sdk::soft_cap(logits, chunk.softcap);
  const at::Tensor logarithms = capped.log_softmax(1, at::kFloat);
  const at::Tensor of_targets = logarithms.gather(1, targets);
  chunk.losses.copy_(of_targets.squeeze(1).mul(chunk.weights).neg_());
  if (chunk.correct.defined()) {
    chunk.correct.copy_(logits.argmax(1).eq(chunk.targets).mul(chunk.weights));
  }
  if (chunk.loss_gradient.defined()) {
    // The padding's logits are zeros already, as its weights are.
    const at::Tensor gradients = logarithms.exp_().scatter_(1, targets, of_targets.expm1());
    if (chunk.softcap != 0) {
      gradients.mul_(capped.div_(chunk.softcap).square_().neg_().add_(1));
    }
    logits.copy_(gradients.mul_(chunk.weights.mul(chunk.loss_gradient).unsqueeze(1)));
  }
}

void score(const Engine& engine, const Chunk& chunk) {
  if (!engine.has(chunk.softcap != 0 ? Part::capped_cross_entropy : Part::cross_entropy)) {
    score_in_aten(chunk);
    return;
  }
  engine.kernels.cross_entropy({.type = type_of(chunk.logits.scalar_type()),
                                .tokens = chunk.logits.size(0),
                                .vocabulary = static_cast<int>(chunk.vocabulary),
                                .columns = static_cast<int>(chunk.logits.size(1)),
                                .logits = chunk.logits.data_ptr(),
                                .targets = chunk.targets.const_data_ptr<int64_t>(),
                                .weights = floats_of(chunk.weights),
                                .losses = floats_of(chunk.losses),
                                .correct = floats_of(chunk.correct),
                                .loss_gradient = floats_of(chunk.loss_gradient),
                                .scales = floats_of(chunk.scales),
                                .softcap = static_cast<float>(chunk.softcap)});
}

// The gradient has no padding, so the rows beyond a fast multiple get a matmul of their own.
void add_weight_gradient(const Engine& engine, const at::Tensor& logit_gradients,
                         const at::Tensor& input, Parameter& weight) {
  const auto [sum, overwrite] = weight.gradient_target();
  const int64_t fast = sum.size(0) / fast_multiple * fast_multiple;
  for (const auto& [first, end] : {std::pair(int64_t{0}, fast), std::pair(fast, sum.size(0))}) {
    if (first < end) {
      add_product(engine, logit_gradients.slice(1, first, end).t(), input,
                  {sum.slice(0, first, end), overwrite});
    }
  }
}

// The logits' gradients may lack a factor for each token. The matmuls' other operands and results
// are far narrower, so it is applied to those.
at::Tensor with_scales(const Chunk& chunk, const at::Tensor& rows, bool is_in_place) {
  if (!chunk.scales.defined()) {
    return rows;
  }
  at::Tensor scaled = is_in_place ? rows : empty_like(rows);
  return at::mul_out(scaled, rows, chunk.scales.unsqueeze(1));
}

std::optional<sdk::LinearCrossEntropy::Result> head(Engine& engine,
                                                    const sdk::LinearCrossEntropy& op) {
  const std::vector<sdk::LowRank> products = sdk::products_of(op);
  const bool differentiates = sdk::any_needs_backward(products);
  const int64_t vocabulary = op.weight->master().size(0);
  if (!engine.has(Part::chunked_head) || !is_activation(op.input) || !sdk::products_fit(op) ||
      !fits(op, differentiates)) {
    return std::nullopt;
  }
  const at::Tensor weights = padded_weights_in(op.input.scalar_type(), *op.weight);
  const at::Tensor input = flat(op.input);
  const int64_t tokens = input.size(0);
  const int64_t length = std::min(tokens, sdk::gpu_tokens_per_chunk(vocabulary));
  const at::Tensor logits = input.new_empty({length, weights.size(0)});
  const at::Tensor losses = empty_floats({tokens}, input);
  const at::Tensor correct = op.count_correct ? empty_like(losses) : at::Tensor();
  const bool takes_one_pass = engine.has(Part::one_pass_cross_entropy) && differentiates &&
                              !op.count_correct && op.softcap == 0 &&
                              input.scalar_type() == at::kBFloat16;
  const at::Tensor scales = takes_one_pass ? empty_like(losses) : at::Tensor();
  const Tensors input_gradients = sdk::empty_input_gradients(products);
  for (int64_t first = 0; first < tokens; first += length) {
    const auto part = [&](const at::Tensor& all) {
      return all.defined() ? all.slice(0, first, first + length) : all;
    };
    const Chunk chunk{.logits = logits.slice(0, 0, tokens - first),
                      .vocabulary = vocabulary,
                      .targets = part(op.targets.flatten()),
                      .weights = part(op.target_weights.flatten()),
                      .losses = part(losses),
                      .correct = part(correct),
                      .loss_gradient = differentiates ? op.loss_gradient : at::Tensor(),
                      .scales = part(scales),
                      .softcap = op.softcap};
    multiply(engine, {part(input), weights.t(), chunk.logits});
    for (const auto& [features, weight, first_output] : op.addends) {
      add_low_rank(engine, part(flat(features)), *weight,
                   outputs_of(*weight, first_output, chunk.logits));
    }
    score(engine, chunk);
    for (size_t index = 0; index < products.size(); ++index) {
      const auto& [features, weight, first_output] = products[index];
      const at::Tensor gradient =
          index == 0 ? chunk.logits : outputs_of(*weight, first_output, chunk.logits);
      if (input_gradients[index].defined()) {
        const at::Tensor passed = part(flat(input_gradients[index]));
        multiply(engine,
                 {gradient, index == 0 ? weights : weights_in(engine, input.scalar_type(), *weight),
                  passed});
        with_scales(chunk, passed, /*is_in_place=*/true);
      }
      if (differentiates && weight->trainable()) {
        add_weight_gradient(engine, gradient,
                            with_scales(chunk, part(flat(features)), /*is_in_place=*/false),
                            *weight);
      }
    }
  }

  sdk::LinearCrossEntropy::Result sums{op.by_token ? losses : losses.sum(),
                                       op.count_correct ? correct.sum() : correct};
  if (differentiates) {
    sdk::attach_promised_gradients(op, sums.loss, input_gradients);
  }
  return sums;
}

}  // namespace

void provide_head(OpTable& ops, Engine& engine) {
  provide(ops, engine, head,
          {sdk::softcap_feature, sdk::narrow_master_feature,
           sdk::LinearCrossEntropy::by_token_feature});
}

}  // namespace trainer::cuda
