#include <trainer/api/log.h>

#include <iostream>
#include <mutex>
#include <utility>

namespace trainer::log {
namespace {

struct Destination {
  std::mutex mutex;
  Sink sink;
};

// Leaked, so that a plugin may still log from a static destructor.
Destination& destination() {
  static auto* const instance = new Destination;
  return *instance;
}

void write(Level level, std::string_view message) {
  Destination& to = destination();
  const std::scoped_lock lock(to.mutex);
  if (to.sink) {
    to.sink(level, message);
  } else if (level >= Level::warning) {
    std::cerr << message << '\n';
  }
}

}  // namespace

void debug(std::string_view message) {
  write(Level::debug, message);
}

void info(std::string_view message) {
  write(Level::info, message);
}

void warning(std::string_view message) {
  write(Level::warning, message);
}

void error(std::string_view message) {
  write(Level::error, message);
}

void set_sink(Sink sink) {
  Destination& to = destination();
  const std::scoped_lock lock(to.mutex);
  to.sink = std::move(sink);
}

}  // namespace trainer::log
