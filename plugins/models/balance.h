// Measures how evenly the routers use their experts, and trains them towards that.
//
// The statistics are taken for each sequence, over its targets. So the losses are sums over
// sequences, like the cross-entropy, and neither micro-batches nor the mesh change them. Each layer
// hands its statistics on beside the residual stream, and the head turns them into losses.
#pragma once

#include <trainer/api/tensor/pass.h>

#include "decoder_config.h"
#include "router.h"

namespace trainer::models {

/// fp32 [sequences, 1, 2 E + 1]: this worker's weighted sums, over each sequence's targets, of the
/// visits to each expert, of each expert's probability, and of the z-loss.
at::Tensor usage_of(const RouterChoice& choice, const Balancing& balancing, const Batch& batch);

/// Reports `aux_loss` and `max_expert_load`, from all layers' `usage` joined along its second axis.
/// The result has the value of `loss`, and its backward pass includes the routers' losses.
at::Tensor with_balancing(const at::Tensor& loss, const at::Tensor& usage,
                          const DecoderConfig& config, const Pass& pass);

}  // namespace trainer::models
