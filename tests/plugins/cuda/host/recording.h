// CUDA graphs on the host, with their traps: the host's code does not run again, every argument
// that is not in a tensor is frozen, and reading a tensor back is an error.
#pragma once

#include <functional>

namespace trainer::cuda {

/// Calls `work`, leaving every older tensor as it was, and gives what repeats its operations.
std::function<void()> record_on_host(const std::function<void()>& work);

void run_or_record(std::function<void()> kernel);

}  // namespace trainer::cuda
