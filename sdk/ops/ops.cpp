// The references: the plainest ATen that states each op. Whatever is not a linear layer's matmul
// is computed in fp32 and rounded once.
#include <trainer/sdk/ops/ops.h>

#include <cmath>
#include <stdexcept>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <trainer/api/random.h>
#include <trainer/sdk/ops/dropout_bits.h>

namespace trainer::sdk {
namespace {

constexpr int64_t low_word = 0xffffffff;

// dropout_mix on int64 tensors that hold 32-bit words.
at::Tensor mix_words(at::Tensor bits) {
  bits = ((bits ^ bits.bitwise_right_shift(16)) * int64_t{dropout_factor_1}) & low_word;
  bits = ((bits ^ bits.bitwise_right_shift(15)) * int64_t{dropout_factor_2}) & low_word;
  return bits ^ bits.bitwise_right_shift(15);
}

at::Tensor value_as(Parameter* parameter, at::ScalarType dtype) {
  return parameter == nullptr ? at::Tensor() : parameter->value().to(dtype);
}

at::Tensor with_addends(at::Tensor output, const std::vector<LowRank>& addends) {
  for (const auto& [features, weight, first] : addends) {
    const at::Tensor addend = at::linear(features, value_as(weight, output.scalar_type()));
    output =
        output + at::constant_pad_nd(addend, {first, output.size(-1) - first - addend.size(-1)});
  }
  return output;
}

at::Tensor activate(const at::Tensor& input, ActivationKind kind) {
  switch (kind) {
    case ActivationKind::gelu:
      return at::gelu(input);
    case ActivationKind::gelu_tanh:
      return at::gelu(input, "tanh");
    case ActivationKind::relu:
      return input.relu();
    case ActivationKind::silu:
      return at::silu(input);
  }
  throw std::invalid_argument("activation: unknown kind");
}

}  // namespace

DropoutMask DropoutMask::at_site(std::string_view site, double probability, const Pass& pass) {
  if (pass.mode != Mode::train || probability == 0) {
    return {};
  }
  return {probability, pass.batch->row_keys, random::derive(0, site), pass.batch->key};
}

DropoutMask DropoutMask::skipping(const at::Tensor& elements) const {
  if (!active()) {
    return {};
  }
  const at::Tensor keys = row_keys ^ static_cast<int64_t>(site_key);
  const at::Tensor moved = (keys & ~low_word) | (((keys & low_word) + elements) & low_word);
  return {probability, moved ^ static_cast<int64_t>(site_key), site_key, batch_key};
}

at::Tensor DropoutMask::apply(const at::Tensor& values) const {
  if (!active()) {
    return values;
  }
  return apply(values, at::arange(values.numel() / values.size(0), row_keys.options()));
}

at::Tensor DropoutMask::apply(const at::Tensor& values, const at::Tensor& index) const {
  const at::Tensor keys = (row_keys ^ static_cast<int64_t>(site_key)).unsqueeze(1);
  const at::Tensor bits = mix_words(mix_words((index + (keys & low_word)) & low_word) ^
                                    (keys.bitwise_right_shift(32) & low_word));
  const at::Tensor kept = bits.ge(int64_t{dropout_threshold(probability)}).view(values.sizes());
  return (values.to(at::kFloat) * kept * (1 / (1 - probability))).to(values.scalar_type());
}

at::Tensor soft_cap(const at::Tensor& values, double cap) {
  return cap == 0 ? values : (values.to(at::kFloat) / cap).tanh() * cap;
}

Dropout::Result Dropout::reference() const {
  return mask.apply(input);
}

OpFeatures Embedding::features() const {
  return table->master().scalar_type() == at::kFloat ? OpFeatures{} : OpFeatures{narrow_feature};
}

Embedding::Result Embedding::reference() const {
  const at::Tensor rows = at::embedding(table->value(), tokens).to(at::kFloat);
  return position_table == nullptr ? rows
                                   : rows + at::embedding(position_table->value(), positions);
}

AddNorm::Result AddNorm::reference() const {
  const at::Tensor sum =
      branch.defined() ? residual + branch_dropout.apply(branch.to(at::kFloat)) : residual;
  at::Tensor normed = kind == NormKind::layer ? at::layer_norm(sum, sum.size(-1), {}, {}, eps)
                                              : sum * (sum.square().mean(-1, true) + eps).rsqrt();
  normed = normed * (weight_offset == 0 ? weight->value() : weight->value() + weight_offset);
  if (bias != nullptr) {
    normed = normed + bias->value();
  }
  return {sum, normed.to(dtype)};
}

Linear::Result Linear::reference() const {
  const at::ScalarType dtype = input.scalar_type();
  std::vector<LowRank> all = addends;
  for (const auto& [down, scale, ups] : adapters) {
    const at::Tensor shared = at::linear(input, value_as(down, dtype)).mul(scale);
    for (const auto& [up, first_output, first_feature] : ups) {
      all.push_back({shared.narrow(-1, first_feature, up->master().size(1)), up, first_output});
    }
  }
  return with_addends(linear_in(precision, input, weight->value(), value_as(bias, at::kFloat)),
                      all);
}

Activation::Result Activation::reference() const {
  const at::Tensor wide = input.to(at::kFloat);
  if (!gated) {
    return activate(wide, kind).to(input.scalar_type());
  }
  const auto gate_value = wide.chunk(2, -1);
  return (activate(gate_value[0], kind) * gate_value[1]).to(input.scalar_type());
}

LinearCrossEntropy::Result LinearCrossEntropy::reference() const {
  return from_logits(
      with_addends(linear_in(precision, input, weight->value(), {}, targets), addends));
}

LinearCrossEntropy::Result LinearCrossEntropy::from_logits(const at::Tensor& logits) const {
  const at::Tensor target_log_probabilities = soft_cap(logits, softcap)
                                                  .log_softmax(-1, at::kFloat)
                                                  .gather(-1, targets.unsqueeze(-1))
                                                  .squeeze(-1);
  Result sums{.loss = -(target_log_probabilities * target_weights).sum()};
  if (count_correct) {
    sums.correct = (logits.argmax(-1).eq(targets) * target_weights).sum();
  }
  return sums;
}

SquaredNorms::Result SquaredNorms::reference() const {
  std::vector<at::Tensor> sums;
  sums.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    sums.push_back(tensor.square().sum().to(at::kDouble));
  }
  return at::stack(sums);
}

void store_unless(const at::Tensor& skip, const at::Tensor& target, const at::Tensor& value) {
  target.copy_(skip.defined() ? at::where(skip, target, value) : value);
}

AdamWUpdate::Result AdamWUpdate::reference() const {
  const at::Tensor updates = count.to(at::kDouble);
  const at::Tensor step_size = (learning_rate / (1 - at::pow(beta1, updates))).to(at::kFloat);
  const at::Tensor root_correction = (1 - at::pow(beta2, updates)).sqrt().to(at::kFloat);
  const at::Tensor decay_rate =
      decay_multiplier.defined() ? learning_rate * decay_multiplier : learning_rate;
  for (const Entry& entry : entries) {
    const at::Tensor gradient = entry.parameter->gradient() * gradient_multiplier;
    const at::Tensor mean = entry.exp_avg.mul(beta1).add_(gradient, 1 - beta1);
    const at::Tensor square = entry.exp_avg_sq.mul(beta2).addcmul_(gradient, gradient, 1 - beta2);
    const at::Tensor root = eps_before_correction ? (square.sqrt() + eps) / root_correction
                                                  : (square.sqrt() / root_correction) + eps;
    const at::Tensor& master = entry.parameter->master();
    store_unless(skip, entry.exp_avg, mean);
    store_unless(skip, entry.exp_avg_sq, square);
    store_unless(skip, master,
                 (master * (1 - decay_rate * entry.weight_decay)) - (step_size * mean / root));
  }
  return {};
}

WeightedSums::Result WeightedSums::reference() const {
  for (const auto& [target, first, second, first_factor, second_factor] : entries) {
    store_unless(skip, target,
                 first.to(at::kFloat).mul(first_factor).addcmul_(second, second_factor));
  }
  return {};
}

ApplyMasks::Result ApplyMasks::reference() const {
  for (const auto& [values, kept, others] : entries) {
    others.defined() ? values.copy_(at::where(kept, values, others))
                     : values.masked_fill_(~kept, 0);
  }
  return {};
}

Microscale::Result Microscale::reference() const {
  // Exact, which neither log2 nor exp2 promises.
  const auto exponent_of = [](const at::Tensor& doubles) {
    return (doubles.view(at::kLong).bitwise_right_shift(52) & 0x7ff) - 1023;
  };
  const auto two_to = [](const at::Tensor& exponents) {
    return (exponents + 1023).bitwise_left_shift(52).view(at::kDouble);
  };
  const int64_t width = values.size(-1);
  const at::Tensor blocks =
      at::constant_pad_nd(values.to(at::kDouble), {0, (block - (width % block)) % block})
          .unflatten(-1, {-1, block});
  const at::Tensor top = blocks.abs().amax(-1, /*keepdim=*/true);
  const at::Tensor scale = two_to((exponent_of(top) - most_exponent).clamp(-127, 127));
  const at::Tensor scaled = blocks / scale;
  const at::Tensor unit = two_to(exponent_of(scaled).clamp_min(least_exponent) - mantissa_bits);
  const at::Tensor rounded = ((scaled / unit).round() * unit).clamp(-largest, largest) * scale;
  return rounded.masked_fill(~top.isfinite(), NAN)
      .flatten(-2)
      .narrow(-1, 0, width)
      .to(at::kFloat)
      .contiguous();
}

Orthogonalize::Result Orthogonalize::reference() const {
  at::Tensor result = matrices;
  for (int64_t iteration = 0; iteration < iterations; ++iteration) {
    const at::Tensor gram = result.bmm(result.transpose(1, 2));
    result = result.baddbmm(gram.baddbmm(gram, gram, b, c), result, a);
  }
  return result;
}

}  // namespace trainer::sdk
