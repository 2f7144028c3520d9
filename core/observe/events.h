// What the loop tells its observers. They never change its results.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/api/value.h>
#include <trainer/sdk/system/stopwatch.h>

namespace trainer {

using Fields = std::vector<std::pair<std::string, Value>>;

/// Returns one line of JSON. A non-finite number becomes the string "nan", "inf" or "-inf".
std::string to_json(const Fields& fields);
std::string value_to_json(const Value& value);
/// Returns indented JSON, with an object for each dot in a name, or a list if an index follows.
std::string to_nested_json(const Fields& fields);

/// Reads a number from a field of any type, such as the strings that `to_json` writes for those
/// that are not finite.
std::optional<double> number_in(const Value& value);

double unix_seconds();

class Event {
 public:
  Event(std::string_view name, int64_t step, Value time = unix_seconds());

  /// Parses a line of a metrics file, without its lists. Returns nothing if it is not an event.
  static std::optional<Event> parse(std::string_view line);

  /// A field keeps the first value that it is given, so a model's metric cannot replace ours.
  Event& with(std::string_view field, Value value);

  /// Sets its time to now.
  Event& restamp();

  const std::string& name() const { return (*this)["event"].string(); }
  int64_t step() const { return (*this)["step"].integer(); }
  /// Returns an empty value if there is no such field.
  const Value& operator[](std::string_view field) const;
  const Fields& fields() const { return fields_; }

 private:
  Event() = default;

  Fields fields_;
};

/// Whether a field of an `eval` event is one that measures the model.
bool is_metric(std::string_view field, const Value& value);

class Observer {
 public:
  virtual ~Observer() = default;
  virtual void observe(const Event& event) = 0;
};

class Events {
 public:
  void add(std::unique_ptr<Observer> observer) { observers_.push_back(std::move(observer)); }
  /// Any thread may call it. No event follows `failed`, not even another `failed`.
  void emit(const Event& event);
  /// The highest step of any event so far.
  int64_t latest_step() const { return latest_step_; }

 private:
  std::mutex mutex_;
  std::atomic<int64_t> latest_step_{0};
  bool failed_ = false;
  std::vector<std::unique_ptr<Observer>> observers_;
};

}  // namespace trainer
