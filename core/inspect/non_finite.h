// Finds where a value first stopped being finite. Looking in every step would be slow, so a step is
// run forward and backward again once its numbers show the fault.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "assembly/assembly.h"

namespace trainer {

/// Every worker calls it. Returns words such as "the output of layers.2.mlp, for sequence 51", or
/// "" if every tensor is finite. `first_row` is this worker's first sequence, if it trains.
std::string locate_non_finite(const Assembly& assembly, std::optional<int64_t> first_row,
                              const std::function<void()>& passes);

}  // namespace trainer
