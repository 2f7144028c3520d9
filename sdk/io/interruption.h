// Lets a command clean up after Ctrl-C, by turning the signal into an exception.
#pragma once

#include <vector>

namespace trainer::sdk {

/// While it lives, SIGINT, SIGTERM and SIGHUP make `throw_if_interrupted` throw, so that the stack
/// unwinds. At its end the signal ends the process as it would have. A signal that comes a second
/// after the first does so at once.
///
/// A signal that is ignored or has a handler is left alone, so of nested ones the outermost counts.
class Interruptible {
 public:
  Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  std::vector<int> deferred_;
};

/// Throws an Error if an Interruptible has received a signal. Any thread may call.
void throw_if_interrupted();

}  // namespace trainer::sdk
