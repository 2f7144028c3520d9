#include "loop/regrouping.h"

#include <utility>

#include "loop/joint_failure.h"
#include "mesh/mesh.h"

namespace trainer {

void Regrouping::yield_to_save(Agreement& agreed) {
  if (agreed.regroup && agreed.tiers_due != 0 && !std::exchange(has_yielded_, true)) {
    agreed.regroup = false;
  }
}

void Regrouping::confirm_update() const {
  const Mesh& mesh = job_->assembly->mesh();
  if (!mesh.world().is_elastic() || mesh.size(Axis::data) == mesh.world().workers()) {
    return;
  }
  try {
    job_->agree({});
  } catch (const Error&) {
    if (!job_->worker->must_regroup()) {
      throw;
    }
    job_->state->last_snapshot();
  }
}

void Regrouping::leave_state(const std::exception& error,
                             const std::function<void()>& accept_steps) const {
  if (dynamic_cast<const JointFailure*>(&error) != nullptr) {
    job_->state->set_torn(true);
  } else if (job_->worker->must_regroup()) {
    try {
      accept_steps();
    } catch (const JointFailure&) {
      job_->state->set_torn(true);  // The next generation will meet that failure too.
    }
  }
}

}  // namespace trainer
