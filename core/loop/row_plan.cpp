#include "loop/row_plan.h"

#include <algorithm>
#include <iterator>

#include "mesh/mesh.h"

namespace trainer {

RowPlan::RowPlan(const Assembly& assembly, const Progress& progress)
    : step_(progress.step), next_row_(progress.next_row) {
  Configuration& configuration = assembly.configuration();
  const Mesh& mesh = assembly.mesh();
  const int64_t replicas = mesh.size(Axis::data);
  rows_ = configuration.core("data").integer("batch_size");
  if (configuration.core("elastic").is("batch", "scale")) {
    rows_ = rows_ / configuration.core("mesh").integer("data") * replicas;
  }

  // While replicas are missing, the rest may have unequal shares. Those within one are always
  // equal, since its workers gather the weights for each micro-batch together.
  const int64_t shards = mesh.size(Axis::fsdp);
  const int64_t least = rows_ / shards / replicas;
  const int64_t with_one_more = rows_ / shards % replicas;
  const int64_t replica = mesh.index(Axis::data);
  my_rows_ = least + (replica < with_one_more ? 1 : 0);
  my_offset_ = (shards * ((least * replica) + std::min(replica, with_one_more))) +
               (my_rows_ * mesh.index(Axis::fsdp));

  std::map<int64_t, int64_t> skips = progress.guard.skipped_steps;
  for (const Value& step : configuration.core("data").value("skip_steps").list()) {
    ++skips[step.integer()];
  }
  int64_t so_far = 0;
  for (auto skip = skips.upper_bound(step_); skip != skips.end(); ++skip) {
    skipped_so_far_[skip->first] = so_far += skip->second;
  }
}

int64_t RowPlan::first_row_of(int64_t step) const {
  const auto later = skipped_so_far_.upper_bound(step);
  const int64_t skipped = later == skipped_so_far_.begin() ? 0 : std::prev(later)->second;
  return next_row_ + (rows_ * (step - step_ - 1 + skipped));
}

}  // namespace trainer
