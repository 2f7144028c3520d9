// An optional ability of a backend: to run collectives between its own devices.
#pragma once

#include <chrono>
#include <string_view>

#include <c10/util/intrusive_ptr.h>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace trainer {

struct GroupSetup {
  /// A key-value store that no other group uses.
  const c10::intrusive_ptr<c10d::Store>* store = nullptr;
  int rank = 0;
  int size = 0;
  std::chrono::milliseconds timeout{};
  /// The only interface to listen on: "lo" if the run has one host.
  std::string_view network_interface;
};

/// Optional, for a backend whose devices talk to each other. Without it, the workers' tensors go
/// through host memory and Gloo.
class Collectives {
 public:
  static constexpr std::string_view id = "collectives/1";

  /// The first call that the backend gets. It picks this worker's device, or throws a Refusal.
  virtual void place(int local_rank, int local_workers) = 0;

  /// Every member calls it, after `Backend::start`. Null leaves the group to Gloo.
  virtual c10::intrusive_ptr<c10d::Backend> connect(const GroupSetup& setup) = 0;

  /// Whether `DeviceQueue::record` takes in the collectives of all its groups. Every worker then
  /// records the same steps, and replays them together.
  virtual bool can_be_recorded() const { return false; }

 protected:
  ~Collectives() = default;
};

}  // namespace trainer
