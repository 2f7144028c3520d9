// Checks a state for infinities and NaNs before it is saved.
#pragma once

#include <cstddef>
#include <span>

#include <trainer/api/state.h>

namespace trainer::sdk {

/// False if an element is infinite or not a number. Runs at the speed of memory.
bool all_finite(DType dtype, std::span<const std::byte> elements);

/// Throws an Error that names a non-finite array or scalar. Arrays are in host memory,
/// but for duplicates, which are left to the worker that saves them.
void require_finite(const StateTree& state);

}  // namespace trainer::sdk
