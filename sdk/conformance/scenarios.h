// Each op on random shapes and settings, for `find_disagreement`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/sdk/conformance/comparison.h>

namespace trainer::sdk::scenarios {

void linear(Side& side, int64_t largest_extent);
void adapted_linear(Side& side);
void head(Side& side, int64_t tokens_per_row, int64_t vocabulary, double softcap = 0);
/// With logits so far above the targets' that their powers would overflow.
void surprised_head(Side& side);
/// Each token's loss, and then the gradients under weights of both signs.
void head_by_token(Side& side);
void logit_divergence(Side& side);
/// One more token for each of several sequences of unequal lengths.
void uneven_cached_attention(Side& side, const OpFeatures& features);
/// `features` may name a window, a soft cap, sinks and a partial rotation.
void attention(Side& side, int64_t tokens, bool with_dropout, const OpFeatures& features = {});
/// Also without them, and with leave to overwrite its input.
void attention_with_head_norms(Side& side, int64_t tokens);
void attention_with_other_norms(Side& side, bool is_across_heads, double weight_offset);
/// Always with several documents.
void attention_in_documents(Side& side, int64_t tokens);
void span_attention(Side& side, int64_t tokens, bool with_dropout, const OpFeatures& features = {});
/// Several calls that fill a KV cache with so many tokens.
void cached_attention(Side& side, int64_t tokens, const OpFeatures& features = {});
void causal_convolution(Side& side);
void delta_rule(Side& side, int64_t tokens);
/// Several calls that carry a state through so many tokens.
void delta_rule_with_state(Side& side, int64_t tokens);
/// The grouped matmuls and the weighted sum of a mixture of experts.
void experts(Side& side, int64_t tokens);
void add_norm(Side& side, int64_t tokens_per_row, int64_t width, double weight_offset = 0);
/// Without a bias, and with weights of zero.
void rms_norm(Side& side);
void activation(Side& side, int64_t tokens_per_row, ActivationKind kind);
/// A linear layer, an activation, another layer and a norm: a backend may fuse across them.
void mlp(Side& side);
void dropout(Side& side);
void embedding(Side& side);
void narrow_embedding(Side& side);
void squared_norms(Side& side);
void apply_masks(Side& side);
void microscale(Side& side);
void orthogonalize(Side& side);
void weighted_sums(Side& side);
void adamw(Side& side, int64_t matrices);
/// These three have packed weights or state, or masters in bf16.
void compact_linear(Side& side, int64_t largest_extent);
void compact_experts(Side& side);
void compact_adamw(Side& side);

struct Case {
  std::string name;
  /// How many seeds it takes to cover the settings.
  int rounds = 0;
  Scenario scenario;
};

/// Those above, on random and often odd shapes: the ops of every step, of transforms and of Muon.
std::vector<Case> of_training();
std::vector<Case> of_transforms();
std::vector<Case> of_muon();
/// The features and ops that some families of models need.
std::vector<Case> of_model_families();
/// The features of QLoRA, of bf16 masters and of 8-bit state.
std::vector<Case> of_compact_formats();
/// What other objectives than the next token need, and batched generation.
std::vector<Case> of_objectives();
/// The features that the layers use only where a backend has declared them.
std::vector<Case> of_optional_features();

}  // namespace trainer::sdk::scenarios
