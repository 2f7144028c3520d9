// A process's connection to the registrar of an elastic run.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "net/connection.h"
#include "world/elastic/notice.h"

namespace trainer::elastic {

/// Its own thread sends heartbeats and listens until the process ends, however busy the others are.
class RegistrarConnection {
 public:
  /// `hear` gets every notice but heartbeats, on that thread. A registrar that is gone, or silent
  /// for the timeout, is heard as `over`.
  static std::shared_ptr<RegistrarConnection> open(const Address& registrar, double timeout_seconds,
                                                   const Notice& greeting,
                                                   std::function<void(const Notice&)> hear);
  explicit RegistrarConnection(Connection connection) : connection_(std::move(connection)) {}

  /// Any thread may call `tell` and `set_step`.
  void tell(Notice notice);
  /// Sets the step that all later notices carry.
  void set_step(int64_t step) { step_ = step; }

 private:
  /// Returns when the registrar is lost.
  void listen(double timeout_seconds, const std::function<void(const Notice&)>& hear);

  Connection connection_;
  std::mutex sending_;
  std::atomic<int64_t> step_{0};
};

}  // namespace trainer::elastic
