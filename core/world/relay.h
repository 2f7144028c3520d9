// Takes the other workers' warnings and errors to the log of rank 0, marked with their ranks.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "observe/logging.h"
#include "world/store_client.h"

namespace trainer {

/// What rank 0 has logged itself is left out.
class Relay {
 public:
  Relay(std::shared_ptr<StoreClient> client, int rank, bool receives, Logging& logging);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  /// On rank 0, logs all that has been sent so far.
  void flush();

 private:
  struct Letter {
    log::Level level;
    std::string text;
    std::set<int> ranks;
  };

  void collect();
  void deliver();
  void do_rounds(const std::stop_token& stop);

  std::shared_ptr<StoreClient> client_;
  Logging* logging_;
  bool receives_;
  std::mutex mutex_;
  std::vector<Letter> letters_;
  std::condition_variable_any never_notified_;
  std::jthread postman_;
};

}  // namespace trainer
