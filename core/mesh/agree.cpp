#include "mesh/agree.h"

#include <array>
#include <limits>

#include <ATen/ops/from_blob.h>

#include <trainer/api/tensor/group.h>

namespace trainer {

Agreement agree(Group& workers, const Agreement& mine) {
  // A decision travels as a count of the workers that took it.
  constexpr unsigned first_tier = 2;
  constexpr unsigned tiers = std::numeric_limits<TierSet>::digits;
  std::array<double, first_tier + tiers> sums{mine.stop ? 1.0 : 0.0, mine.save_failed ? 1.0 : 0.0};
  for (unsigned tier = 0; tier < tiers; ++tier) {
    sums.at(first_tier + tier) = (mine.tiers_due >> tier) & 1U;
  }

  workers.sum(at::from_blob(sums.data(), {std::ssize(sums)}, at::kDouble));

  Agreement all{.stop = sums[0] > 0, .save_failed = sums[1] > 0};
  for (unsigned tier = 0; tier < tiers; ++tier) {
    all.tiers_due |= (sums.at(first_tier + tier) > 0 ? 1U : 0U) << tier;
  }
  return all;
}

}  // namespace trainer
