// A digest of arrays that does not depend on how they are divided among the workers.
#pragma once

#include <cstdint>
#include <span>

#include <trainer/api/state.h>

namespace trainer::sdk {

/// This worker's term of the digest, which is the sum over all workers. Duplicates add nothing.
uint64_t digest_term(std::span<const StateArray> arrays, int threads);

}  // namespace trainer::sdk
