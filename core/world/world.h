// The workers of a run, as one of them sees the rest.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/coordinator.h>

namespace trainer {

class Collectives;
class Group;

class World : public Coordinator {
 public:
  virtual ~World() = default;

  /// These count only the workers on this host.
  virtual int local_rank() const = 0;
  virtual int local_workers() const = 0;

  /// Whether these workers are one generation of an elastic run.
  virtual bool is_elastic() const { return false; }
  /// Returns the number of workers when none is missing.
  virtual int seats() const { return workers(); }

  virtual bool has_failed() const { return false; }
  /// Runs `wait`. If that outlasts the deadline of a wait for other workers, the run ends.
  virtual void wait_for_disk(const std::function<void()>& wait) { wait(); }
  /// The same for a wait for the device, whose recorded collectives no watchdog sees.
  virtual void wait_for_device(const std::function<void()>& wait) { wait(); }

  /// Connects the workers with these ranks, which all call it, and only they. There are two or
  /// more, in rising order, and no other group has both them and `name`. Without `collectives`
  /// the group runs on Gloo, and takes tensors on any device.
  virtual std::unique_ptr<Group> connect(const std::string& name, const std::vector<int>& ranks,
                                         Collectives* collectives) = 0;

  /// What the collectives begun so far send from this worker, if they run as rings.
  virtual size_t bytes_sent() const = 0;
};

/// Returns the world of a run with one worker.
World& solo_world();
/// Returns a world with no other workers in it, for declaring what that rank would hold.
std::unique_ptr<World> rehearsal_as(int rank);

}  // namespace trainer
