// The references: the plainest ATen that states each op. Whatever is not a linear layer's matmul
// is computed in fp32 and rounded once.
#include <trainer/sdk/ops/ops.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_dense_backward.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <trainer/api/random.h>
#include <trainer/sdk/ops/backward.h>
#include <trainer/sdk/ops/dropout_bits.h>

namespace trainer::sdk {
namespace {

constexpr int64_t low_word = 0xffffffff;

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

// A common token's gradients would be lost if they were added one by one in 16 bits. So they are
// summed in fp32, in the row of the token's first place in sorted order, and added once.
at::Tensor look_up_in(Parameter& table, const at::Tensor& ids) {
  if (table.gradient_type() == at::kFloat || !needs_backward({}, {&table})) {
    return at::embedding(table.value(), ids).to(at::kFloat);
  }
  at::Tensor rows = at::embedding(table.master(), ids).to(at::kFloat);
  attach_backward(
      {}, {rows}, [&table, ids = ids.flatten()](const std::vector<at::Tensor>& gradients) {
        const at::Tensor sorted = std::get<0>(ids.sort());
        const at::Tensor sums =
            at::embedding_dense_backward(gradients[0].reshape({ids.numel(), -1}),
                                         at::searchsorted(sorted, ids), ids.numel(), -1, false);
        table.gradient().index_add_(0, sorted, sums.to(table.gradient_type()));
        return std::vector<at::Tensor>();
      });
  return rows;
}

bool is_narrow(const at::Tensor& tensor) {
  return tensor.scalar_type() != at::kFloat;
}

}  // namespace

OpFeatures features_of(const Parameter& weight, OpFeatures others) {
  if (weight.packing() != Packing::none) {
    others.push_back(packed_weight_feature);
  } else if (weight.stored_type() != at::kFloat && weight.trainable()) {
    others.push_back(narrow_master_feature);
  }
  return others;
}

DropoutMask DropoutMask::at_site(std::string_view site, double probability, const Pass& pass) {
  if (pass.mode != Mode::train || probability == 0 || pass.batch->is_without_dropout) {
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
  const at::Tensor bits =
      random_words(index, keys & low_word, keys.bitwise_right_shift(32) & low_word);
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
  return features_of(*table,
                     is_narrow(table->master()) ? OpFeatures{narrow_feature} : OpFeatures{});
}

Embedding::Result Embedding::reference() const {
  const at::Tensor rows = look_up_in(*table, tokens);
  return position_table == nullptr ? rows : rows + look_up_in(*position_table, positions);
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

OpFeatures LinearCrossEntropy::features() const {
  OpFeatures used = softcap != 0 ? OpFeatures{softcap_feature} : OpFeatures{};
  if (by_token) {
    used.push_back(by_token_feature);
  }
  return features_of(*weight, features_of(precision, used));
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
  const at::Tensor losses = -(target_log_probabilities * target_weights);
  Result sums{.loss = by_token ? losses.flatten() : losses.sum()};
  if (count_correct) {
    sums.correct = (logits.argmax(-1).eq(targets) * target_weights).sum();
  }
  return sums;
}

LogitDivergence::Result LogitDivergence::reference() const {
  const auto [beta, temperature] = kind;
  const at::Tensor student = (logits.to(at::kFloat) / temperature).log_softmax(1);
  const at::Tensor teacher = (teacher_logits.to(at::kFloat) / temperature).log_softmax(1);
  const auto relative_entropy = [](const at::Tensor& first, const at::Tensor& second) {
    return (first - second).mul_(first.exp()).sum(1, /*keepdim=*/true);
  };
  at::Tensor losses;
  at::Tensor slopes;
  if (beta == 0) {
    losses = relative_entropy(teacher, student);
    slopes = student.exp().sub_(teacher.exp());
  } else {
    const at::Tensor mixture =
        beta == 1 ? teacher : (student + std::log1p(-beta)).logaddexp(teacher + std::log(beta));
    const double share = beta == 1 ? 1 : 1 - beta;
    const at::Tensor of_student = relative_entropy(student, mixture);
    losses =
        beta == 1 ? of_student : (share * of_student) + (beta * relative_entropy(teacher, mixture));
    slopes = (student - mixture).sub_(of_student).mul_(student.exp()).mul_(share);
  }
  Result result{losses.squeeze(1) * weights};
  if (loss_gradient.defined()) {
    result.gradient =
        slopes.mul_((weights * loss_gradient / temperature).unsqueeze(1)).to(logits.scalar_type());
  }
  return result;
}

OpFeatures SquaredNorms::features() const {
  return std::ranges::any_of(tensors, is_narrow) ? OpFeatures{narrow_feature} : OpFeatures{};
}

SquaredNorms::Result SquaredNorms::reference() const {
  std::vector<at::Tensor> sums;
  sums.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    sums.push_back(tensor.to(at::kFloat).square().sum().to(at::kDouble));
  }
  return at::stack(sums);
}

void store_unless(const at::Tensor& skip, const at::Tensor& target, const at::Tensor& value) {
  target.copy_(skip.defined() ? at::where(skip, target, value) : value);
}

bool AdamWUpdate::Entry::is_compact() const {
  return is_narrow(parameter->master()) || is_narrow(exp_avg) || is_narrow(exp_avg_sq);
}

OpFeatures AdamWUpdate::features() const {
  return std::ranges::any_of(entries, &Entry::is_compact) ? OpFeatures{compact_feature}
                                                          : OpFeatures{};
}

AdamWUpdate::Result AdamWUpdate::reference() const {
  const at::Tensor updates = count.to(at::kDouble);
  const at::Tensor step_size = (learning_rate / (1 - at::pow(beta1, updates))).to(at::kFloat);
  const at::Tensor root_correction = (1 - at::pow(beta2, updates)).sqrt().to(at::kFloat);
  const at::Tensor decay_rate =
      decay_multiplier.defined() ? learning_rate * decay_multiplier : learning_rate;
  for (const Entry& entry : entries) {
    const at::Tensor gradient = entry.parameter->gradient().to(at::kFloat) * gradient_multiplier;
    const at::Tensor mean = entry.first_moment().values().mul(beta1).add_(gradient, 1 - beta1);
    const at::Tensor square =
        entry.second_moment().values().mul(beta2).addcmul_(gradient, gradient, 1 - beta2);
    const at::Tensor root = eps_before_correction ? (square.sqrt() + eps) / root_correction
                                                  : (square.sqrt() / root_correction) + eps;
    const auto noise = [&](NoiseFor use) { return Noise::of(*entry.parameter, count, use); };
    const Stored master{entry.parameter->master()};
    entry.first_moment().store_unless(skip, mean, noise(NoiseFor::first_moment));
    entry.second_moment().store_unless(skip, square, noise(NoiseFor::second_moment));
    master.store_unless(
        skip, (master.values() * (1 - decay_rate * entry.weight_decay)) - (step_size * mean / root),
        noise(NoiseFor::weight));
  }
  return {};
}

bool WeightedSums::Entry::is_dense() const {
  const Shape sizes = target.sizes();
  return target.is_dense(sizes) && first.is_dense(sizes) &&
         (!second.tensor.defined() || second.is_dense(sizes));
}

WeightedSums::Result WeightedSums::reference() const {
  const auto term = [](const Stored& stored, const at::Tensor& factor) {
    return factor.defined() ? stored.values() * factor : stored.values();
  };
  for (const auto& [target, first, second, first_factor, second_factor, noise] : entries) {
    const at::Tensor sum = term(first, first_factor);
    target.store_unless(skip, second.tensor.defined() ? sum + term(second, second_factor) : sum,
                        noise);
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
