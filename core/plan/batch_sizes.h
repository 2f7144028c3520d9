// The global batch size of each step: those of `[data.rampup]`, and then `data.batch_size`.
#pragma once

#include <cstdint>
#include <vector>

#include <trainer/api/options.h>

namespace trainer {

class BatchSizes {
 public:
  /// Throws a Refusal for a ramp that does not lead to the batch size.
  explicit BatchSizes(const Options& data);

  /// Scales each size by this fraction, to no less than 1.
  BatchSizes scaled(int64_t numerator, int64_t denominator) const;

  /// Returns these sizes with no more than `sequences` in this one step.
  BatchSizes with_short_step(int64_t step, int64_t sequences) const;

  /// The last step of the ramp; 0 if there is none.
  int64_t ramp_steps() const { return stages_.back().steps_before; }
  int64_t of(int64_t step) const { return stage_of(step).size - (step == short_step_ ? lack_ : 0); }
  /// Counts the sequences of the steps from 1 to this one.
  int64_t through(int64_t step) const;
  /// Returns the last step that this many sequences suffice for, if no step is short.
  int64_t last_step_within(int64_t sequences) const;

 private:
  struct Stage {
    int64_t size = 0;
    int64_t steps_before = 0;
    int64_t sequences_before = 0;
  };

  BatchSizes() = default;
  void add(int64_t size, int64_t steps_before);
  const Stage& stage_of(int64_t step) const;

  std::vector<Stage> stages_;
  int64_t short_step_ = 0;
  int64_t lack_ = 0;
};

}  // namespace trainer
