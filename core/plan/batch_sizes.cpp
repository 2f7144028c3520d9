#include "plan/batch_sizes.h"

#include <algorithm>
#include <array>
#include <format>
#include <iterator>

namespace trainer {
namespace {

constexpr int64_t most_stages = 100'000;

/// Returns the number of stages.
int64_t check_ramp(const Options& data) {
  constexpr std::array keys{"rampup.start", "rampup.increment", "rampup.rows"};
  const auto is_given = [&](const char* key) { return data.has(key); };
  if (std::ranges::none_of(keys, is_given)) {
    return 0;
  }
  if (const auto* missing = std::ranges::find_if_not(keys, is_given); missing != keys.end()) {
    data.refuse(*missing, "a batch size ramp-up needs all of start, increment and rows");
  }
  const int64_t full = data.integer("batch_size");
  const int64_t rise = full - data.integer("rampup.start");
  const int64_t increment = data.integer("rampup.increment");
  if (rise <= 0) {
    data.refuse("rampup.start", std::format("it must be below data.batch_size, which is {}", full));
  }
  if (rise % increment != 0) {
    data.refuse(
        "rampup.increment",
        std::format("it must divide the rise from start to data.batch_size, which is {}", rise));
  }
  if (rise / increment > most_stages) {
    data.refuse("rampup.increment",
                std::format("a batch size ramp-up has at most {} stages", most_stages));
  }
  return rise / increment;
}

}  // namespace

// As in MaxText, each stage takes an equal share of the sequences, rounded up to whole steps.
BatchSizes::BatchSizes(const Options& data) {
  const int64_t count = check_ramp(data);
  int64_t steps = 0;
  for (int64_t stage = 0; stage < count; ++stage) {
    const int64_t size = data.integer("rampup.start") + (stage * data.integer("rampup.increment"));
    add(size, steps);
    steps += 1 + ((data.integer("rampup.rows") - 1) / (count * size));
  }
  add(data.integer("batch_size"), steps);
}

void BatchSizes::add(int64_t size, int64_t steps_before) {
  stages_.push_back({size, steps_before, stages_.empty() ? 0 : through(steps_before)});
}

BatchSizes BatchSizes::scaled(int64_t numerator, int64_t denominator) const {
  BatchSizes result;
  for (const Stage& stage : stages_) {
    result.add(std::max<int64_t>(1, stage.size * numerator / denominator), stage.steps_before);
  }
  return result;
}

BatchSizes BatchSizes::with_short_step(int64_t step, int64_t sequences) const {
  BatchSizes result = *this;
  result.short_step_ = step;
  result.lack_ = std::max<int64_t>(0, stage_of(step).size - sequences);
  return result;
}

const BatchSizes::Stage& BatchSizes::stage_of(int64_t step) const {
  return *std::prev(
      std::ranges::lower_bound(stages_, std::max<int64_t>(step, 1), {}, &Stage::steps_before));
}

int64_t BatchSizes::through(int64_t step) const {
  const Stage& stage = stage_of(step);
  return stage.sequences_before + ((step - stage.steps_before) * stage.size) -
         (step >= short_step_ ? lack_ : 0);
}

int64_t BatchSizes::last_step_within(int64_t sequences) const {
  const Stage& stage =
      *std::prev(std::ranges::upper_bound(stages_, sequences, {}, &Stage::sequences_before));
  return stage.steps_before + ((sequences - stage.sequences_before) / stage.size);
}

}  // namespace trainer
