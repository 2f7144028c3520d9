// CUDA graphs on the host, with their traps: the host's code does not run again, every argument
// that is not in a tensor is frozen, addresses too, and reading a tensor back is an error.
#pragma once

#include <cstdint>
#include <functional>

namespace at {
class Tensor;
}
namespace c10 {
struct Allocator;
}

namespace trainer::cuda {

/// Takes all tensors' memory from `base`, and lets a recording keep what was allocated for it. Only
/// the first call counts.
void allocate_for_recordings(c10::Allocator* base);

/// Calls `work`, leaving every older tensor as it was, and gives what repeats its operations.
std::function<void()> record_on_host(const std::function<void()>& work);

void run_or_record(std::function<void()> kernel);

/// Counts this process's recordings from 1. It is 0 while none is being made.
int64_t number_of_recording();

/// A tensor on the memory that this one has now, as a kernel's argument would be.
at::Tensor at_its_address(const at::Tensor& tensor);

}  // namespace trainer::cuda
