// The references: the plainest ATen that states each op. Whatever is not a linear layer's matmul
// is computed in fp32 and rounded once.
#include <trainer/sdk/ops/ops.h>

#include <cmath>
#include <limits>
#include <stdexcept>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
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

// `index` numbers the elements of a sequence.
at::Tensor drop(const DropoutMask& mask, const at::Tensor& values, const at::Tensor& index) {
  const at::Tensor keys = (mask.row_keys ^ static_cast<int64_t>(mask.site_key)).unsqueeze(1);
  const at::Tensor bits = mix_words(mix_words((index + (keys & low_word)) & low_word) ^
                                    (keys.bitwise_right_shift(32) & low_word));
  const at::Tensor kept =
      bits.ge(int64_t{dropout_threshold(mask.probability)}).view(values.sizes());
  return (values.to(at::kFloat) * kept * (1 / (1 - mask.probability))).to(values.scalar_type());
}

at::Tensor value_as(Parameter* parameter, at::ScalarType dtype) {
  return parameter == nullptr ? at::Tensor() : parameter->value().to(dtype);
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

// `heads` is [B, heads, T, head_dim] and `rotation` [B, 1, T, head_dim].
at::Tensor rotate(const at::Tensor& heads, const at::Tensor& rotation) {
  const auto halves = heads.chunk(2, -1);
  const auto cos_sin = rotation.chunk(2, -1);
  return at::cat({halves[0] * cos_sin[0] - halves[1] * cos_sin[1],
                  halves[1] * cos_sin[0] + halves[0] * cos_sin[1]},
                 -1);
}

// For the queries from `first` to `end`, and the keys up to `end`.
at::Tensor out_of_sight(int64_t first, int64_t end, const at::Tensor& segments,
                        c10::Device device) {
  const at::Tensor index = at::arange(end, at::device(device).dtype(at::kLong));
  at::Tensor later = index.unsqueeze(0) > index.slice(0, first).unsqueeze(1);
  if (!segments.defined()) {
    return later;
  }
  const at::Tensor runs = segments.ne(segments.roll(1, 1)).cumsum(1).slice(1, 0, end);
  return (later | runs.unsqueeze(1).ne(runs.slice(1, first).unsqueeze(2))).unsqueeze(1);
}

at::Tensor attend(const std::array<at::Tensor, 3>& heads, const at::Tensor& hidden,
                  std::optional<double> scale,
                  const std::function<at::Tensor(const at::Tensor&)>& drop) {
  const auto& [queries, keys, values] = heads;
  const int64_t group = queries.size(1) / keys.size(1);
  const at::Tensor scores = queries.matmul(keys.repeat_interleave(group, 1).transpose(2, 3)) *
                            scale.value_or(1 / std::sqrt(static_cast<double>(queries.size(3))));
  const at::Tensor probabilities =
      scores.masked_fill(hidden, -std::numeric_limits<double>::infinity()).softmax(-1);
  return drop(probabilities)
      .matmul(values.repeat_interleave(group, 1))
      .transpose(1, 2)
      .contiguous()
      .flatten(2);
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
  return drop(*this, values, at::arange(values.numel() / values.size(0), row_keys.options()));
}

at::Tensor JoinedSequences::drop(const DropoutMask& mask, const at::Tensor& probabilities,
                                 int64_t first_query) const {
  const int64_t heads = probabilities.size(1);
  const int64_t end = first_query + probabilities.size(2);
  const at::Tensor own = offsets.slice(0, first_query, end);
  const at::Tensor sequence_starts = at::arange(first_query, end, offsets.options()) - own;
  const at::Tensor lines = (at::arange(heads, offsets.options()).unsqueeze(1) * length) + own;
  // Each query of each head is a sequence of the mask, whose elements are counted by their keys.
  DropoutMask by_query = mask;
  by_query.row_keys = mask.row_keys.slice(0, first_query, end).repeat({heads});
  return by_query.skipping(((lines * length) - sequence_starts).flatten())
      .apply(probabilities.flatten(0, 2))
      .view(probabilities.sizes());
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
  normed = normed * weight->value();
  if (bias != nullptr) {
    normed = normed + bias->value();
  }
  return {sum, normed.to(dtype)};
}

Linear::Result Linear::reference() const {
  const at::ScalarType dtype = input.scalar_type();
  at::Tensor output = at::linear(input, value_as(weight, dtype), value_as(bias, dtype));
  std::vector<LowRank> all = addends;
  for (const auto& [down, scale, ups] : adapters) {
    const at::Tensor shared = at::linear(input, value_as(down, dtype)).mul(scale);
    for (const auto& [up, first_output, first_feature] : ups) {
      all.push_back({shared.narrow(-1, first_feature, up->master().size(1)), up, first_output});
    }
  }
  for (const auto& [features, its_weight, first] : all) {
    const at::Tensor addend = at::linear(features, value_as(its_weight, dtype));
    output =
        output + at::constant_pad_nd(addend, {first, output.size(-1) - first - addend.size(-1)});
  }
  return output;
}

Activation::Result Activation::reference() const {
  const at::Tensor wide = input.to(at::kFloat);
  if (!gated) {
    return activate(wide, kind).to(input.scalar_type());
  }
  const auto gate_value = wide.chunk(2, -1);
  return (activate(gate_value[0], kind) * gate_value[1]).to(input.scalar_type());
}

OpFeatures Attention::features() const {
  OpFeatures used = joined.features(dropout);
  if (head_norms) {
    used.push_back(HeadNorms::feature);
  }
  return used;
}

at::Tensor Attention::hidden() const {
  return out_of_sight(0, qkv.size(1), segments, qkv.device());
}

std::array<at::Tensor, 3> Attention::split_heads(at::ScalarType dtype) const {
  auto parts = qkv.to(dtype)
                   .view({qkv.size(0), qkv.size(1), -1, head_dim})
                   .transpose(1, 2)
                   .split_with_sizes({heads, kv_heads, kv_heads}, 1);
  if (head_norms) {
    const auto normalise = [&](const at::Tensor& part, Parameter* weight) {
      const AddNorm norm{.residual = part.to(at::kFloat),
                         .kind = NormKind::rms,
                         .weight = weight,
                         .eps = head_norms->eps,
                         .dtype = dtype};
      return norm.reference().normed;
    };
    parts[0] = normalise(parts[0], head_norms->query_weight);
    parts[1] = normalise(parts[1], head_norms->key_weight);
  }
  if (!rotary.defined()) {
    return {parts[0], parts[1], parts[2]};
  }
  const at::Tensor rotation = at::embedding(rotary, positions).unsqueeze(1);
  return {rotate(parts[0], rotation).to(dtype), rotate(parts[1], rotation).to(dtype), parts[2]};
}

Attention::Result Attention::reference() const {
  return in_plain_aten([this](const at::Tensor& values) {
    return joined.drops(dropout) ? joined.drop(dropout, values, 0) : dropout.apply(values);
  });
}

Attention::Result Attention::in_plain_aten(
    const std::function<at::Tensor(const at::Tensor&)>& drop) const {
  return attend(split_heads(at::kFloat), hidden(), scale, drop).to(qkv.scalar_type());
}

at::Tensor SpanAttention::hidden() const {
  return out_of_sight(first_query, first_query + queries.size(1), segments, queries.device());
}

std::array<at::Tensor, 3> SpanAttention::split_heads(at::ScalarType dtype) const {
  const int64_t end = first_query + queries.size(1);
  const auto by_head = [&](const at::Tensor& tensor) {
    return tensor.to(dtype).unflatten(2, {-1, head_dim}).transpose(1, 2);
  };
  const auto seen = by_head(keys_values.slice(1, 0, end)).chunk(2, 1);
  if (!rotary.defined()) {
    return {by_head(queries), seen[0], seen[1]};
  }
  const at::Tensor rotation = at::embedding(rotary, positions.slice(1, 0, end)).unsqueeze(1);
  return {rotate(by_head(queries), rotation.slice(2, first_query)).to(dtype),
          rotate(seen[0], rotation).to(dtype), seen[1]};
}

SpanAttention::Result SpanAttention::reference() const {
  const auto drop_in_span = [this](const at::Tensor& probabilities) {
    if (!dropout.active()) {
      return probabilities;
    }
    if (joined.drops(dropout)) {
      return joined.drop(dropout, probabilities, first_query);
    }
    const int64_t tokens = keys_values.size(1);
    const auto count = [&](int64_t end) { return at::arange(end, dropout.row_keys.options()); };
    const at::Tensor query =
        (count(heads).unsqueeze(1) * tokens) + count(queries.size(1)) + first_query;
    return drop(dropout, probabilities,
                ((query.unsqueeze(2) * tokens) + count(probabilities.size(3))).flatten());
  };
  return attend(split_heads(at::kFloat), hidden(), scale, drop_in_span).to(queries.scalar_type());
}

std::array<at::Tensor, 3> CachedAttention::store() const {
  const auto [queries, keys, values] = fresh.split_heads(cache.scalar_type());
  const auto all = cache.narrow(2, 0, earlier + queries.size(2)).chunk(2, 1);
  all[0].slice(2, earlier).copy_(keys);
  all[1].slice(2, earlier).copy_(values);
  return {queries, all[0], all[1]};
}

CachedAttention::Result CachedAttention::reference() const {
  const auto [queries, keys, values] = store();
  return attend({queries.to(at::kFloat), keys.to(at::kFloat), values.to(at::kFloat)},
                out_of_sight(earlier, keys.size(2), {}, cache.device()), fresh.scale,
                std::identity())
      .to(fresh.qkv.scalar_type());
}

LinearCrossEntropy::Result LinearCrossEntropy::reference() const {
  return from_logits(Linear{.input = input, .weight = weight, .addends = addends}.reference());
}

LinearCrossEntropy::Result LinearCrossEntropy::from_logits(const at::Tensor& logits) const {
  const at::Tensor target_log_probabilities =
      logits.log_softmax(-1, at::kFloat).gather(-1, targets.unsqueeze(-1)).squeeze(-1);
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
