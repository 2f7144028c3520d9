#pragma once

#include <future>
#include <optional>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/retention.h>
#include <trainer/sdk/checkpoint/staging.h>
#include <trainer/sdk/checkpoint/tier.h>

namespace trainer::sdk {

/// Runs one save at a time on a thread of its own: copy, scan for non-finite numbers, commit,
/// prune. Its calls mean what Checkpointer's do, and come from the training thread.
class TRAINER_API Saver {
 public:
  /// Unless `in_background`, `save` returns with the outcome, and so host arrays need no copy.
  explicit Saver(bool in_background) : in_background_(in_background) {}
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  /// Lets the running save end.
  ~Saver();

  /// The tier belongs to the save until it has an outcome.
  void save(const SaveRequest& request, Tier& tier, const Retention& retention);
  void wait_copied();
  void wait_durable();
  std::vector<SaveOutcome> take_outcomes();

 private:
  struct Running {
    std::future<void> copied;
    std::future<SaveOutcome> outcome;
    double stall_seconds = 0;
  };

  void collect(Running& running);

  bool in_background_;
  Staging staging_;
  std::optional<Running> running_;
  std::vector<SaveOutcome> outcomes_;
};

}  // namespace trainer::sdk
