// Marks spans of the training thread's time for the profiler.
#pragma once

#include <string_view>

namespace trainer {

class Tracer {
 public:
  /// Null while nothing is profiled.
  static Tracer* active();
  static void activate(Tracer* tracer);

  virtual void begin(std::string_view name) = 0;
  virtual void end() = 0;
  /// The name of the innermost span that has not ended.
  virtual std::string_view current() const = 0;

 protected:
  ~Tracer() = default;
};

/// Its lifetime is one span. It costs a few nanoseconds while nothing is profiled.
class TraceSpan {
 public:
  explicit TraceSpan(std::string_view name) : tracer_(Tracer::active()) {
    if (tracer_ != nullptr) {
      tracer_->begin(name);
    }
  }
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (tracer_ != nullptr) {
      tracer_->end();
    }
  }

 private:
  Tracer* tracer_;
};

/// Optional, for a backend whose device has a profiler of its own.
class DeviceProfiler {
 public:
  static constexpr std::string_view id = "device-profiler/1";

  virtual void start_profile() = 0;
  virtual void stop_profile() = 0;
  /// Called only while a profile is running. Each thread's ranges nest.
  virtual void push_range(const char* name) = 0;
  virtual void pop_range() = 0;

 protected:
  ~DeviceProfiler() = default;
};

}  // namespace trainer
