// target = first_factor first + second_factor second, in any of the formats of an optimizer's
// state.
#include "stored.h"

namespace trainer::cuda {
namespace {

__global__ void weighted_sum_kernel(WeightedSum call) {
  if (call.skip != nullptr && *call.skip) {
    return;
  }
  const float of_first = call.first_factor != nullptr ? *call.first_factor : 1;
  const float of_second = call.second_factor != nullptr ? *call.second_factor : 1;
  for_stored_blocks(call.shape, [&](const StoredBlock& block) {
    const LaneValues first = block.load_from(call.first);
    const LaneValues second =
        call.second.data != nullptr ? block.load_from(call.second) : LaneValues{};
    block.store_to(call.target, each<lane_values>([&](int i) {
                     return (first[i] * of_first) + (second[i] * of_second);
                   }),
                   call.use);
  });
}

}  // namespace

void add_weighted(const WeightedSum& call) {
  launch(weighted_sum_kernel, grid_for(call.shape), call);
}

}  // namespace trainer::cuda
