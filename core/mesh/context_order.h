// How context parallelism cuts a sequence into spans, and which worker gets which.
#pragma once

#include <cstdint>
#include <vector>

namespace trainer {

/// Lists the spans of worker 0, then those of worker 1, and so on. A late token attends to more
/// keys, so `balanced` gives worker r the spans r and 2 × `workers` - 1 - r, as MaxText does.
/// Throws a Refusal if the sequence cannot be cut so.
std::vector<int64_t> context_order(int workers, bool balanced, int64_t sequence_length);

}  // namespace trainer
