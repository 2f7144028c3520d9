#include "tensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <map>
#include <numeric>
#include <utility>

#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/elements.h>

namespace trainer::gguf {
namespace {

using sdk::DecoderModule;
using sdk::DecoderPart;
using sdk::DecoderSpec;
using enum sdk::DecoderPart;

struct Name {
  DecoderPart part;
  const char* name;
};

/// Parts that share a name are one tensor, in their order.
constexpr auto usual_names = std::to_array<Name>({
    {token_embedding, "token_embd"},
    {position_embedding, "position_embd"},
    {norm_before_attention, "attn_norm"},
    {query_down, "attn_q_a"},
    {query_latent_norm, "attn_q_a_norm"},
    {key_value_down, "attn_kv_a_mqa"},
    {key_value_latent_norm, "attn_kv_a_norm"},
    {key_value_up, "attn_k_b"},
    {query, "attn_q"},
    {key, "attn_k"},
    {value, "attn_v"},
    {query_norm, "attn_q_norm"},
    {key_norm, "attn_k_norm"},
    {sinks, "attn_sinks"},
    {attention_output, "attn_output"},
    {delta_query, "attn_qkv"},
    {delta_key, "attn_qkv"},
    {delta_value, "attn_qkv"},
    {delta_gate, "attn_gate"},
    {delta_beta, "ssm_beta"},
    {delta_step, "ssm_alpha"},
    {delta_query_convolution, "ssm_conv1d"},
    {delta_key_convolution, "ssm_conv1d"},
    {delta_value_convolution, "ssm_conv1d"},
    {delta_log_rate, "ssm_a"},
    {delta_step_bias, "ssm_dt"},
    {delta_norm, "ssm_norm"},
    {delta_output, "ssm_out"},
    {norm_after_attention, "post_attention_norm"},
    {norm_before_mlp, "ffn_norm"},
    {router, "ffn_gate_inp"},
    {choice_bias, "exp_probs_b"},
    {expert_gate, "ffn_gate_exps"},
    {expert_up, "ffn_up_exps"},
    {expert_down, "ffn_down_exps"},
    {shared_expert_gate, "ffn_gate_inp_shexp"},
    {mlp_gate, "ffn_gate"},
    {mlp_up, "ffn_up"},
    {mlp_down, "ffn_down"},
    {norm_after_mlp, "post_ffw_norm"},
    {final_norm, "output_norm"},
    {head, "output"},
});

bool is_among(DecoderPart part, std::initializer_list<DecoderPart> parts) {
  return std::ranges::count(parts, part) > 0;
}

std::string stem_of(const DecoderModule& module, const Model& model) {
  const Architecture& architecture = *model.architecture;
  const DecoderPart part = module.part;
  std::string name = module.entry_in(usual_names).name;
  if (is_among(part, {query, key, value}) && (architecture.is("gpt2") || architecture.is("phi3"))) {
    name = "attn_qkv";
  } else if (part == mlp_gate && architecture.is("phi3")) {
    name = "ffn_up";
  } else if (part == query && model.spec.latent.query_rank > 0) {
    name = "attn_q_b";
  } else if (part == norm_before_mlp && (architecture.is("gpt-oss") || model.spec.attention_gate)) {
    name = "post_attention_norm";
  } else if (is_among(part, {mlp_gate, mlp_up, mlp_down}) &&
             model.spec.has_experts_in(*module.layer)) {
    name += "_shexp";
  }
  return module.layer ? std::format("blk.{}.{}", *module.layer, name) : name;
}

std::vector<int64_t> counting(int64_t first, int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// Makes neighbours of the channels that rotate together, which are the last of each `group`.
Reordering pairing(int64_t group, int64_t rotated) {
  Reordering order{group, counting(0, group - rotated)};
  for (int64_t channel = group - rotated; channel < group - (rotated / 2); ++channel) {
    order.picks.insert(order.picks.end(), {channel, channel + (rotated / 2)});
  }
  return order;
}

/// We keep the value heads of one key head together, and llama.cpp lets the key heads take turns.
Reordering taking_turns(const sdk::DeltaSizes& sizes, int64_t head_size) {
  const int64_t each = sizes.value_heads / sizes.key_heads;
  Reordering order{sizes.value_heads * head_size};
  for (int64_t place = 0; place < sizes.value_heads; ++place) {
    const int64_t ours = (place % sizes.key_heads * each) + (place / sizes.key_heads);
    std::ranges::copy(counting(ours * head_size, head_size), std::back_inserter(order.picks));
  }
  return order;
}

std::optional<Reordering> reordering_of(const DecoderModule& module, const Model& model) {
  const DecoderSpec& spec = model.spec;
  const DecoderPart part = module.part;
  if (model.architecture->rotates_neighbours && !spec.latent.interleaves_pairs &&
      is_among(part, {query, key, key_value_down})) {
    return pairing(part == key_value_down ? module.shape[0] : spec.head_dim, spec.rope_dim);
  }
  if (is_among(part, {delta_beta, delta_step, delta_log_rate, delta_step_bias})) {
    return taking_turns(spec.delta, 1);
  }
  if (is_among(part, {delta_value, delta_gate, delta_value_convolution, delta_output})) {
    Reordering order = taking_turns(spec.delta, spec.delta.value_dim);
    order.is_of_columns = part == delta_output;
    return order;
  }
  return std::nullopt;
}

double scale_of(DecoderPart part, const Model& model) {
  const DecoderSpec& spec = model.spec;
  const sdk::Multipliers& folded = model.folded;
  if (is_among(part, {token_embedding, position_embedding}) ||
      (part == head && spec.tie_embeddings)) {
    return folded.embeddings;
  }
  // A tied head gets the embeddings' scale too, which the last norm undoes.
  if (part == final_norm) {
    return folded.logits / (spec.tie_embeddings ? folded.embeddings : 1);
  }
  if (part == (spec.qk_norm == sdk::QkNorm::none ? query : query_norm)) {
    return folded.scores.value_or(1);
  }
  const bool ends_branch =
      spec.norm_placement == sdk::NormPlacement::before
          ? is_among(part, {attention_output, delta_output, mlp_down, expert_down})
          : is_among(part, {norm_after_attention, norm_after_mlp});
  const bool takes_gates = part == expert_down && !model.architecture->is("deepseek2");
  return (ends_branch ? folded.residuals : 1) * (takes_gates ? spec.mixture.gate_scale : 1);
}

bool adds_one(DecoderPart part, const DecoderSpec& spec) {
  return spec.norm_plus_one &&
         is_among(part,
                  {norm_before_attention, query_latent_norm, key_value_latent_norm, query_norm,
                   key_norm, norm_after_attention, norm_before_mlp, norm_after_mlp, final_norm});
}

class TensorList {
 public:
  TensorList(const Model& model, const CheckpointReader& source) : model_(model) {
    for (const StoredArray& array : source.arrays()) {
      // The layer for multi-token prediction serves only training.
      if (const std::string& name = array.path.back();
          array.path.front() == "model" && !name.starts_with("mtp.") && !sdk::is_adapter(name)) {
        arrays_[name] = left_[name] = &array;
      }
    }
  }

  void add(const DecoderModule& module) {
    const DecoderPart part = module.part;
    const std::string stem = stem_of(module, model_);
    const Piece usual{.scale = scale_of(part, model_), .reordering = reordering_of(module, model_)};
    Piece weight = usual;
    weight.array =
        take(module.is_tied ? "embed_tokens.weight" : module.weight_name(), module.shape);
    weight.offset = adds_one(part, model_.spec) ? 1 : 0;
    Shape shape = module.shape;
    if (part == key_value_up) {
      add_latent_halves(module, weight);
    } else if (part == delta_log_rate) {
      weight.exponentiates = true;
      weight.scale = -1;
      append(stem, module, shape, weight);
    } else if (!module.is_tied || model_.architecture->needs_head) {
      const bool is_convolution = shape.size() == 3 && !module.is_experts();
      if (is_convolution || part == shared_expert_gate) {
        shape.erase(shape.end() - 2);
      }
      append(stem + (is_among(part, {choice_bias, delta_step_bias}) ? ".bias" : ".weight"), module,
             shape, weight);
    }

    const bool has_place_for_bias = model_.architecture->is("gpt2") &&
                                    !is_among(part, {token_embedding, position_embedding, head});
    if (module.has_bias || has_place_for_bias) {
      shape.resize(std::max<size_t>(1, shape.size() - 1));
      Piece bias = usual;
      if (module.has_bias) {
        bias.array = take(module.name + ".bias", shape);
      } else {
        bias.values.resize(element_count(shape));
      }
      append(stem + ".bias", module, shape, bias);
    }
  }

  void add_constant(const char* name, const std::vector<double>& numbers) {
    tensors_.push_back(
        {name, {std::ssize(numbers)}, {{.values = {numbers.begin(), numbers.end()}}}});
  }

  std::vector<Tensor> finish() {
    if (!left_.empty()) {
      throw Refusal(std::format("GGUF has no place for the checkpoint's {}", left_.begin()->first));
    }
    return std::move(tensors_);
  }

 private:
  const StoredArray* take(const std::string& name, const Shape& shape) {
    const auto found = arrays_.find(name);
    if (found == arrays_.end() || found->second->shape != shape ||
        !sdk::is_real(found->second->dtype)) {
      throw Refusal(
          std::format("the checkpoint's options call for {} as floats of the shape {}, and "
                      "it has no such array",
                      name, describe(shape)));
    }
    left_.erase(name);
    return found->second;
  }

  void append(const std::string& name, const DecoderModule& module, const Shape& shape,
              const Piece& piece) {
    const auto [place, is_new] = places_.try_emplace(name, tensors_.size());
    if (is_new) {
      tensors_.push_back({name, shape, {piece}, module.part, module.layer.value_or(0)});
    } else {
      tensors_[place->second].shape.front() += shape.front();
      tensors_[place->second].pieces.push_back(piece);
    }
  }

  // llama.cpp multiplies each head's query by the keys' half, and its result by the values' half.
  void add_latent_halves(const DecoderModule& module, Piece piece) {
    const DecoderSpec& spec = model_.spec;
    const int64_t keys = spec.head_dim - spec.rope_dim;
    const int64_t values = spec.latent.value_dim;
    const int64_t rank = spec.latent.key_value_rank;
    piece.reordering = {.group = keys + values, .picks = counting(0, keys), .transposes = true};
    append(std::format("blk.{}.attn_k_b.weight", *module.layer), module, {spec.heads, rank, keys},
           piece);
    piece.reordering = {.group = keys + values, .picks = counting(keys, values)};
    append(std::format("blk.{}.attn_v_b.weight", *module.layer), module, {spec.heads, values, rank},
           piece);
  }

  const Model& model_;
  std::map<std::string, const StoredArray*> arrays_;
  std::map<std::string, const StoredArray*> left_;
  std::vector<Tensor> tensors_;
  std::map<std::string, size_t> places_;
};

}  // namespace

std::vector<float> Reordering::apply(std::span<const float> values, int64_t columns) const {
  const int64_t unit = is_of_columns ? 1 : columns;
  const int64_t count = std::ssize(picks);
  std::vector<float> result(values.size() / group * count);
  for (float* out = result.data(); !values.empty(); values = values.subspan(group * unit)) {
    for (int64_t place = 0; place < count; ++place) {
      const std::span picked = values.subspan(picks[place] * unit, unit);
      if (!transposes) {
        std::ranges::copy(picked, out + (place * unit));
      }
      for (int64_t column = 0; transposes && column < unit; ++column) {
        out[(column * count) + place] = picked[column];
      }
    }
    out += count * unit;
  }
  return result;
}

std::vector<Tensor> tensors_of(const Model& model, const CheckpointReader& source) {
  const DecoderSpec& spec = model.spec;
  TensorList list(model, source);
  if (spec.rope_scaling && spec.rope_scaling->type == "llama3") {
    std::vector<double> divisors;
    for (int64_t pair = 0; pair < spec.rope_dim / 2; ++pair) {
      const double frequency = std::pow(spec.rope_theta, -2.0 * pair / spec.rope_dim);
      divisors.push_back(frequency / spec.rope_scaling->slowed_by_llama3(frequency));
    }
    list.add_constant("rope_freqs.weight", divisors);
  } else if (spec.rope_scaling && spec.rope_scaling->type == "longrope") {
    list.add_constant("rope_factors_long.weight", spec.rope_scaling->long_factor);
    list.add_constant("rope_factors_short.weight", spec.rope_scaling->short_factor);
  }
  for (const DecoderModule& module : spec.modules()) {
    list.add(module);
  }
  return list.finish();
}

}  // namespace trainer::gguf
