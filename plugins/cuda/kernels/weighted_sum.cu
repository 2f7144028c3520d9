// target = first_factor first + second_factor second, on flat arrays in fp32 or bf16.
#include "packs.h"

namespace trainer::cuda {
namespace {

constexpr int sum_threads = 256;
constexpr int elements_per_thread = 4;

__device__ float element_of(const WeightedSum::Term& term, int64_t index) {
  return term.type == Type::f32 ? static_cast<const float*>(term.data)[index]
                                : widen(static_cast<const Bf16*>(term.data)[index]);
}

// All loads come before the stores, which may be to the same memory, so that they overlap.
__global__ void weighted_sum_kernel(WeightedSum call) {
  if (call.skip != nullptr && *call.skip) {
    return;
  }
  const int64_t first = (int64_t{blockIdx.x} * sum_threads * elements_per_thread) + threadIdx.x;
  const auto sums = each<elements_per_thread>([&](int i) {
    const int64_t index = first + (i * sum_threads);
    return index < call.count ? (element_of(call.first, index) * *call.first.factor) +
                                    (element_of(call.second, index) * *call.second.factor)
                              : 0.0F;
  });
#pragma unroll
  for (int i = 0; i < elements_per_thread; ++i) {
    const int64_t index = first + (i * sum_threads);
    if (index < call.count && call.target_type == Type::f32) {
      static_cast<float*>(call.target)[index] = sums[i];
    } else if (index < call.count) {
      static_cast<Bf16*>(call.target)[index] = narrow<Bf16>(sums[i]);
    }
  }
}

}  // namespace

void add_weighted(const WeightedSum& call) {
  launch(weighted_sum_kernel,
         {divide_up(call.count, int64_t{sum_threads} * elements_per_thread), 1, sum_threads}, call);
}

}  // namespace trainer::cuda
