// Takes the other workers' warnings and errors to the log of rank 0, marked with their ranks.
#pragma once

#include <memory>

#include "observe/logging.h"
#include "world/store_client.h"

namespace trainer {

/// What rank 0 has logged itself is left out.
class Relay {
 public:
  Relay(std::shared_ptr<StoreClient> client, int rank, bool receives, Logging& logging);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  /// On rank 0, logs all that has been sent so far.
  void flush();

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
