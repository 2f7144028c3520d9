// What the loop does so that an elastic run's next generation finds a whole state.
#pragma once

#include <exception>
#include <functional>

#include "loop/job.h"

namespace trainer {

class Regrouping {
 public:
  explicit Regrouping(const Job& job) : job_(&job) {}

  /// Whether to admit waiting workers. That must wait for saves, so the run trains until they end.
  bool is_wanted() const {
    return job_->worker->others_wait_to_join() && !job_->saves->is_writing();
  }
  /// Puts a regrouping off for a save that is due, but only once, or continuous saves would keep
  /// the waiting workers out.
  void yield_to_save(Agreement& agreed);

  /// Call it between deciding on an update and applying it. When a worker is lost, a step's last
  /// collective may complete for only some shards of a replica. A worker that passes this barrier
  /// knows that all can apply the step. One that does not keeps the state both before and after the
  /// step, so one of the two is whole.
  void confirm_update() const;

  /// Call it when the loop ends with this error. The worker may have applied a step on which the
  /// workers never agreed; `accept_steps` brings the record up to that step.
  void leave_state(const std::exception& error, const std::function<void()>& accept_steps) const;

 private:
  const Job* job_;
  bool has_yielded_ = false;
};

}  // namespace trainer
