// DeepSeek-V3's multi-token prediction. One more layer takes the last one's output together with
// the next token's embedding, and the model's own head turns its output into the token after that.
#pragma once

#include <trainer/sdk/layers/layers.h>

#include "layer.h"

namespace trainer::models {

class MultiTokenPrediction {
 public:
  /// `block` is the head's. The layer is like the model's last, and has its `rotary`.
  MultiTokenPrediction(ModelGraph& graph, Block& block, const DecoderConfig& config,
                       const sdk::EmbeddingLayer& embed, RotaryTable* rotary);

  /// Reports `mtp_loss`, and returns `loss` with that in its backward pass. If the layer has
  /// experts, their usage joins `usage`.
  at::Tensor added_to(const at::Tensor& loss, const at::Tensor& stream,
                      const sdk::LinearLayer& head, at::Tensor& usage, const Pass& pass) const;

 private:
  const DecoderConfig* config_;
  sdk::EmbeddingLayer embed_;
  const Site* embedding_site_;
  sdk::NormLayer embedding_norm_;
  sdk::NormLayer stream_norm_;
  sdk::LinearLayer projection_;
  Layer layer_;
  sdk::NormLayer final_norm_;
};

}  // namespace trainer::models
