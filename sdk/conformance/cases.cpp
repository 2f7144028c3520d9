#include <algorithm>
#include <cmath>
#include <utility>

#include <trainer/sdk/conformance/scenarios.h>

namespace trainer::sdk::scenarios {
namespace {

void one_token(Side& side) {
  const int64_t inputs = side.width(300);
  const int64_t outputs = side.width(900);
  Parameter* weight = side.parameter("weight", {outputs, inputs}, 1 / std::sqrt(inputs));
  Parameter* bias = side.flag() ? side.parameter("bias", {outputs}) : nullptr;
  const at::Tensor input = side.input("input", {1, 1, inputs}, side.dtype);
  side.output("output", side.ops.run(Linear{input, weight, bias}));
}

Scenario attention_between(int64_t least, int64_t most) {
  return [=](Side& side) {
    const int64_t tokens = side.between(least, most);
    attention(side, tokens, side.flag());
  };
}

/// In one of the three ops of attention.
Scenario attention_with(OpFeatures features) {
  return [features = std::move(features)](Side& side) {
    const int64_t tokens = side.between(0, 8) == 0 ? side.between(513, 700) : side.between(1, 140);
    const int64_t op = side.between(0, 3);
    if (op == 0) {
      cached_attention(side, tokens, features);
    } else {
      const bool with_dropout = side.between(0, 3) == 0;
      (op == 1 ? span_attention : attention)(side, tokens, with_dropout, features);
    }
  };
}

Scenario activation_of(ActivationKind kind) {
  return [kind](Side& side) { activation(side, side.between(1, 70), kind); };
}

}  // namespace

std::vector<Case> of_training() {
  return {
      {"linear", 36, [](Side& side) { linear(side, 900); }},
      {"linear for one token", 18, one_token},
      {"head and cross-entropy", 18,
       [](Side& side) {
         const int64_t tokens = side.between(1, 40);
         head(side, tokens, side.width(side.flag() ? 5 : 700));
       }},
      {"cross-entropy of unlikely targets", 9, surprised_head},
      {"attention", 48, attention_between(1, 140)},
      {"attention over long sequences", 8, attention_between(513, 700)},
      {"attention for a span of the queries", 36,
       [](Side& side) {
         const int64_t tokens =
             side.between(0, 8) == 0 ? side.between(513, 700) : side.between(1, 140);
         span_attention(side, tokens, side.flag());
       }},
      {"attention with a cache", 24,
       [](Side& side) { cached_attention(side, side.between(1, 140)); }},
      {"residual sum and norm", 36,
       [](Side& side) {
         const int64_t tokens = side.between(1, 90);
         add_norm(side, tokens, std::max<int64_t>(3, side.width(150)));
       }},
      {"RMSNorm", 9, rms_norm},
      {"GELU", 12, activation_of(ActivationKind::gelu)},
      {"GELU by tanh", 12, activation_of(ActivationKind::gelu_tanh)},
      {"ReLU", 12, activation_of(ActivationKind::relu)},
      {"SiLU", 12, activation_of(ActivationKind::silu)},
      {"an MLP between norms", 18, mlp},
      {"dropout", 12, dropout},
      {"embedding", 12, embedding},
      {"squared norms", 8, squared_norms},
      {"AdamW update", 12, [](Side& side) { adamw(side, 2); }},
  };
}

std::vector<Case> of_model_families() {
  return {
      {"attention with a window", 36, attention_with({Attention::window_feature})},
      {"attention with a soft cap", 12, attention_with({softcap_feature})},
      {"attention with sinks", 18, attention_with({Attention::sinks_feature})},
      {"attention with a partial rotation", 12,
       attention_with({Attention::partial_rotary_feature})},
      {"attention with all of its features", 18,
       attention_with({Attention::window_feature, softcap_feature, Attention::sinks_feature,
                       Attention::partial_rotary_feature})},
      {"head norms with 1 + weight", 9,
       [](Side& side) { attention_with_other_norms(side, false, 1); }},
      {"norm with 1 + weight", 9, [](Side& side) { add_norm(side, 9, side.width(150) + 2, 1); }},
      {"cross-entropy with a soft cap", 9,
       [](Side& side) {
         const int64_t vocabulary = side.width(700);
         head(side, 11, vocabulary, side.flag() ? 2 : 30);
       }},
      {"causal convolution", 12, causal_convolution},
      {"gated delta rule", 18, [](Side& side) { delta_rule(side, side.between(1, 200)); }},
      {"gated delta rule with a state", 9,
       [](Side& side) { delta_rule_with_state(side, side.between(1, 90)); }},
      {"experts", 36,
       [](Side& side) { experts(side, side.between(0, 3) == 0 ? 1 : side.between(2, 300)); }},
  };
}

std::vector<Case> of_optional_features() {
  return {{"linear with adapters", 18, adapted_linear},
          {"attention with head norms", 24,
           [](Side& side) { attention_with_head_norms(side, side.between(1, 70)); }},
          {"norms across heads", 9, [](Side& side) { attention_with_other_norms(side, true, 0); }},
          {"embedding in 16 bits", 6, narrow_embedding}};
}

std::vector<Case> of_compact_formats() {
  return {{"linear with a compact weight", 36, [](Side& side) { compact_linear(side, 1100); }},
          {"experts with compact weights", 18, compact_experts},
          {"AdamW update of compact state", 24, compact_adamw}};
}

std::vector<Case> of_objectives() {
  return {{"cross-entropy by token", 12, head_by_token},
          {"divergence from a teacher", 24, logit_divergence},
          {"attention with an uneven cache", 18, [](Side& side) {
             uneven_cached_attention(
                 side, side.flag() ? OpFeatures{} : OpFeatures{Attention::window_feature});
           }}};
}

std::vector<Case> of_transforms() {
  return {{"masks", 12, apply_masks}, {"microscaling", 12, microscale}};
}

std::vector<Case> of_muon() {
  return {{"orthogonalizing", 18, orthogonalize}, {"weighted sums", 12, weighted_sums}};
}

}  // namespace trainer::sdk::scenarios
