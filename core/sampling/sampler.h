// Chooses tokens from logits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/sampling.h>

namespace trainer {

/// One for each row of fp32 `logits` [sequences, vocabulary] on the host. Each of `draws` is
/// uniform in [0, 1). Throws Error if a logit is not finite.
std::vector<int64_t> choose_tokens(const Sampler& sampler, const at::Tensor& logits,
                                   std::span<const double> draws);

}  // namespace trainer
