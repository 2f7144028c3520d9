// The MLP of a layer, or its shared experts.
#pragma once

#include <string>

#include "modules.h"

namespace trainer::models {

/// The decoder's activation, gated if its MLP is.
sdk::Activation activation_of(const DecoderConfig& config, const at::Tensor& hidden);

/// In sequences of at least twice this length, an MLP takes so many tokens at a time.
inline constexpr int64_t mlp_chunk_tokens = 4096;
inline bool is_long(int64_t sequence_length) {
  return sequence_length >= 2 * mlp_chunk_tokens;
}

class MlpBranch {
 public:
  explicit MlpBranch(const BlockModules& modules);

  at::Tensor operator()(const at::Tensor& normed, const Pass& pass,
                        const sdk::Remake& renormalise) const;

 private:
  at::Tensor at_once(const at::Tensor& normed, const Pass& pass,
                     const sdk::Remake& renormalise) const;
  at::Tensor in_chunks(const at::Tensor& normed, const Pass& pass) const;
  /// Keeps only the input for the backward pass.
  at::Tensor checkpointed(const at::Tensor& chunk, const Pass& pass) const;
  /// It starts from a tensor that the backward pass keeps anyway.
  sdk::Remake reactivate(const at::Tensor& hidden, const Pass& pass) const;

  const DecoderConfig* config_;
  const Block* block_;
  bool has_long_sequences_;
  std::string activation_name_;
  sdk::LinearLayer input_;
  sdk::LinearLayer output_;
};

}  // namespace trainer::models
