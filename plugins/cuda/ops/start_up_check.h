// Checks the GPU's kernels against the reference ops before a run trusts them.
#pragma once

#include <trainer/sdk/conformance/comparison.h>

#include "engine.h"

namespace trainer::cuda {

std::set<Part> all_parts();

/// Tries each part on small inputs against the reference, and gives those that agree with it. Each
/// that does not gets a warning. `run` has the device and the precisions of the run.
std::set<Part> check_parts(Engine engine, const sdk::Trial& run, bool with_kernels);

}  // namespace trainer::cuda
