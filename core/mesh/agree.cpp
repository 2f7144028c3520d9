#include "mesh/agree.h"

#include <array>
#include <limits>

#include <ATen/ops/from_blob.h>

#include <trainer/api/tensor/group.h>

namespace trainer {

Agreement agree(Group& workers, const Agreement& mine) {
  // A decision travels as a count of the workers that took it.
  constexpr unsigned first_tier = 4;
  constexpr unsigned tiers = std::numeric_limits<TierSet>::digits;
  std::array<double, first_tier + tiers> sums{mine.loss_sum, mine.squared_norm,
                                              mine.stop ? 1.0 : 0.0, mine.save_failed ? 1.0 : 0.0};
  for (unsigned tier = 0; tier < tiers; ++tier) {
    sums.at(first_tier + tier) = (mine.tiers_due >> tier) & 1U;
  }

  workers.sum(at::from_blob(sums.data(), {std::ssize(sums)}, at::kDouble));

  Agreement all{.loss_sum = sums[0],
                .squared_norm = sums[1],
                .stop = sums[2] > 0,
                .save_failed = sums[3] > 0};
  for (unsigned tier = 0; tier < tiers; ++tier) {
    all.tiers_due |= (sums.at(first_tier + tier) > 0 ? 1U : 0U) << tier;
  }
  return all;
}

}  // namespace trainer
