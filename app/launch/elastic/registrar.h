// The one place where an elastic run's membership is decided.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "launch/elastic/membership.h"
#include "net/sockets.h"

namespace trainer::elastic {

/// The registrar is a thread of the first host's launcher, to which every launcher and worker keeps
/// a connection. So a network partition leaves at most one group.
class Registrar {
 public:
  struct Setup {
    /// Port 0 takes a free one.
    Address address;
    int nodes = 1;
    int workers_on_a_host = 1;
    /// The shape that every host must report; see LauncherRole::shape.
    std::string shape;
    Rules rules;
  };

  /// Serves until the process ends.
  explicit Registrar(const Setup& setup);

  uint16_t port() const;
  /// Waits, for that long at most, until all have heard of the end and gone. One host may stay.
  void await_the_others(double seconds) const;

  /// Returns an empty path if the run never began.
  std::filesystem::path run_dir() const;
  int64_t best_step() const;

 private:
  class Desk;
  std::shared_ptr<Desk> desk_;
};

}  // namespace trainer::elastic
