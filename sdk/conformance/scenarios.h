// Each op on random shapes and settings, for `find_disagreement`.
#pragma once

#include <cstdint>

#include <trainer/sdk/conformance/comparison.h>

namespace trainer::sdk::scenarios {

TRAINER_API void linear(Side& side, int64_t largest_extent);
TRAINER_API void head(Side& side, int64_t tokens_per_row, int64_t vocabulary);
TRAINER_API void attention(Side& side, int64_t tokens, bool with_dropout);
TRAINER_API void span_attention(Side& side, int64_t tokens, bool with_dropout);
/// Several calls that fill a cache with so many tokens.
TRAINER_API void cached_attention(Side& side, int64_t tokens);
TRAINER_API void add_norm(Side& side, int64_t tokens_per_row, int64_t width);
TRAINER_API void activation(Side& side, int64_t tokens_per_row, ActivationKind kind);
/// A linear layer, an activation, another layer and a norm: a backend may fuse across them.
TRAINER_API void mlp(Side& side);
TRAINER_API void dropout(Side& side);
TRAINER_API void embedding(Side& side);
TRAINER_API void squared_norms(Side& side);
TRAINER_API void apply_masks(Side& side);
TRAINER_API void microscale(Side& side);
TRAINER_API void adamw(Side& side, int64_t matrices);

}  // namespace trainer::sdk::scenarios
