// Where a value first stopped being finite. Looking in every step would be slow, so the passes are
// run again once the step's numbers show it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "assembly/assembly.h"

namespace trainer {

/// Every worker calls it. Gives words such as "the output of layers.2.mlp.up_proj, for row 51";
/// empty if all that `passes` show is finite. `first_row` is this worker's, if it trains.
std::string locate_non_finite(const Assembly& assembly, std::optional<int64_t> first_row,
                              const std::function<void()>& passes);

}  // namespace trainer
