// A worker's side of an elastic run's membership.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "world/elastic/registrar_connection.h"
#include "world/role.h"
#include "world/store_client.h"

namespace trainer::elastic {

/// A seat must live until the process ends.
class Seat {
 public:
  /// `on_failure` is called, from another thread, if the run ends in a failure.
  Seat(const WorkerRole& role, std::function<void(const Failure&)> on_failure);

  RegistrarConnection& registrar() { return *registrar_; }

  /// Tells the registrar `ready`, and waits. Returns nothing if the run is over.
  std::optional<Formation> await_formation(const Notice& ready,
                                           const std::function<bool()>& is_to_stop);
  /// From now on, whatever ends the generation also ends the waits of this client.
  void attach(const std::shared_ptr<StoreClient>& client);
  bool others_wait() const;

  /// Waits for the end of the run, or if `or_dissolution` for that of the generation.
  void await_end(double seconds, bool or_dissolution);
  /// The registrar's `over`, once it has come.
  std::optional<Notice> end() const;

 private:
  void hear(const Notice& notice);

  std::function<void(const Failure&)> on_failure_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Formation> formation_;
  // These belong to the latest formation.
  std::shared_ptr<StoreClient> client_;
  std::optional<Failure> interruption_;
  bool others_wait_ = false;
  std::optional<Notice> end_;
  /// This member is last, since its thread uses the others.
  std::shared_ptr<RegistrarConnection> registrar_;
};

}  // namespace trainer::elastic
