// Checks the GPU's kernels against the reference ops before a run trusts them.
#pragma once

#include "engine.h"

namespace trainer::cuda {

std::set<Part> all_parts();

/// Tries each part on small inputs against the reference, and gives those that agree with it. Each
/// that does not gets a warning.
std::set<Part> check_parts(Engine engine, c10::Device device, at::ScalarType dtype,
                           bool with_kernels);

}  // namespace trainer::cuda
