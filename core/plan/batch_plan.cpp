#include "plan/batch_plan.h"

#include <algorithm>
#include <iterator>

#include "mesh/mesh.h"

namespace trainer {

BatchPlan::BatchPlan(Configuration& configuration, const Mesh& mesh, const RunLength* length,
                     const Progress& progress)
    : mesh_(&mesh),
      sizes_(configuration.core("data")),
      step_(progress.step),
      next_row_(progress.next_row) {
  if (configuration.core("elastic").is("batch", "scale")) {
    sizes_ = sizes_.scaled(mesh_->size(Axis::data), configuration.core("mesh").integer("data"));
  }
  if (length != nullptr) {
    sizes_ = sizes_.with_short_step(length->last_step(), length->last_batch_size());
  }
  std::map<int64_t, int64_t> skips = progress.guard.skipped_steps;
  for (const Value& step : configuration.core("data").value("skip_steps").list()) {
    ++skips[step.integer()];
  }
  int64_t so_far = 0;
  for (auto skip = skips.upper_bound(step_); skip != skips.end(); ++skip) {
    skipped_so_far_[skip->first] = so_far += skip->second * sizes_.of(skip->first);
  }
}

int64_t BatchPlan::first_sequence_of(int64_t step) const {
  const auto later = skipped_so_far_.upper_bound(step);
  const int64_t skipped = later == skipped_so_far_.begin() ? 0 : std::prev(later)->second;
  return next_row_ + sizes_.through(step - 1) - sizes_.through(step_) + skipped;
}

// On a ramp, and while replicas are missing, replicas may have unequal shares. Shares within a
// replica are padded to be equal, since its workers run each micro-batch together.
BatchPlan::Share BatchPlan::my_share_of(int64_t step) const {
  const int64_t sequences = sizes_.of(step);
  const int64_t shards = mesh_->shape().in_step();
  const int64_t rounds = (sequences + shards - 1) / shards;
  const int64_t least = rounds / mesh_->size(Axis::data);
  const int64_t with_one_more = rounds % mesh_->size(Axis::data);
  const int64_t replica = mesh_->index(Axis::data);
  const int64_t mine = least + (replica < with_one_more ? 1 : 0);
  const int64_t offset = (shards * ((least * replica) + std::min(replica, with_one_more))) +
                         (mine * (mesh_->data_parallel_rank() % shards));
  return {.first_row = first_sequence_of(step) + offset,
          .sequences = std::clamp<int64_t>(sequences - offset, 0, mine),
          .padded_sequences = std::max<int64_t>(mine, 1)};
}

}  // namespace trainer
