// Checks on what the user is told.
#pragma once

#include <initializer_list>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <trainer/api/log.h>

#include "testing.h"

namespace trainer::testing {

inline void check_mentions(const std::string& message, std::initializer_list<std::string> parts) {
  for (const std::string& part : parts) {
    CHECK_MESSAGE(message.find(part) != std::string::npos, "no '", part, "' in: ", message);
  }
}

/// Collects the log while it lives.
class CapturedLog {
 public:
  CapturedLog() {
    log::set_sink([this](log::Level, std::string_view message) {
      const std::scoped_lock lock(mutex_);
      (text_ += message) += '\n';
    });
  }
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;
  ~CapturedLog() { log::set_sink(nullptr); }

  std::string text() const {
    const std::scoped_lock lock(mutex_);
    return text_;
  }
  /// What came since the last call.
  doctest::String take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(text_, {}).c_str();
  }

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

}  // namespace trainer::testing
