// Cuts a batch's sequences into the spans that context parallelism gives to this worker.
#pragma once

#include <cstdint>
#include <vector>

#include <trainer/api/tensor/pass.h>

namespace trainer {

/// `order` comes from `context_order`.
Batch cut_sequences(const Batch& whole, const std::vector<int64_t>& order, Group& workers);

}  // namespace trainer
