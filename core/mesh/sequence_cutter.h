#pragma once

#include <cstdint>
#include <vector>

#include <trainer/api/tensor/pass.h>

namespace trainer {

/// This worker's spans of the rows in `whole`, for an `order` from `context_order`.
Batch cut_sequences(const Batch& whole, const std::vector<int64_t>& order, Group& workers);

}  // namespace trainer
