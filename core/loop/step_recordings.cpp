#include "loop/step_recordings.h"

#include <array>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/api/tensor/collectives.h>

#include "assembly/assembly.h"
#include "mesh/agree.h"
#include "update/updater.h"

namespace trainer {
namespace {

// The stages of a pipeline tell each other their shapes from host to host. One whose capture failed
// would leave the next waiting for that. Expert workers too need the sizes of their messages there.
bool can_record_collectives(Assembly& assembly) {
  const auto* collectives = assembly.backend().as<Collectives>();
  return assembly.world().workers() == 1 ||
         (collectives != nullptr && collectives->can_be_recorded() &&
          assembly.mesh().size(Axis::pipeline) == 1 && assembly.mesh().size(Axis::expert) == 1);
}

}  // namespace

StepRecordings::StepRecordings(Assembly& assembly, bool runs_ahead)
    : world_(&assembly.world()),
      hosts_(&assembly.mesh().hosts()),
      queue_(runs_ahead && !assembly.updater().offloads() &&
                     assembly.model().as<Replayable>() != nullptr &&
                     can_record_collectives(assembly)
                 ? assembly.backend().as<DeviceQueue>()
                 : nullptr) {}

const RecordedStep* StepRecordings::choose(const Shape& shape) {
  if (const auto found = steps_.find(shape); found != steps_.end()) {
    return &found->second;
  }
  // The recordings hold the memory of a whole step, and this one needs as much beside it, twice
  // if it is recorded too. Steps of that size keep the device busy without recordings.
  if (shape.empty() || (!steps_.empty() && anywhere(3 * queue_->memory_use().reserved_bytes >
                                                    queue_->memory_use().total_bytes))) {
    give_up();
  }
  return nullptr;
}

void StepRecordings::record(const Shape& shape, RecordedStep step, const at::Tensor& numbers) {
  for (DeviceQueue::Action* half : {&step.gradients, &step.update}) {
    const size_t sent_before = world_->bytes_sent();
    *half = queue_->record(*half);
    step.sent_bytes += world_->bytes_sent() - sent_before;
    if (anywhere(!*half)) {
      give_up();
      return;
    }
  }
  log::debug("the step is recorded as a graph");
  step.numbers = numbers;
  steps_[shape] = std::move(step);
}

void StepRecordings::drop() {
  if (!steps_.empty()) {
    queue_->mark()();
    steps_.clear();
  }
}

bool StepRecordings::anywhere(bool here) const {
  std::array count{here ? 1.0 : 0.0};
  sum_numbers(*hosts_, count);
  return count[0] > 0;
}

void StepRecordings::give_up() {
  drop();
  queue_ = nullptr;
}

}  // namespace trainer
