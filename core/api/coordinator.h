// How the workers' checkpointers exchange messages while they save.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainer {

/// It is separate from the training group, so a save in the background never blocks a step.
class Coordinator {
 public:
  virtual int rank() const = 0;
  virtual int workers() const = 0;
  /// A barrier that gives each worker the messages of all, by rank. Calls with the same key are
  /// matched in order. Threads may call at once, with different keys. It throws Error when a
  /// worker has failed, or at its deadline.
  virtual std::vector<std::string> exchange(std::string_view key, std::string message) = 0;
  /// The same for the workers with these ranks, in rising order. No others use the key.
  virtual std::vector<std::string> exchange_among(const std::vector<int>& ranks,
                                                  std::string_view key, std::string message) = 0;

 protected:
  ~Coordinator() = default;
};

}  // namespace trainer
