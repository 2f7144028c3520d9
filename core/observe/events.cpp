#include "observe/events.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

namespace trainer {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(double number) {
  if (std::isnan(number)) {
    return "nan";
  }
  if (std::isinf(number)) {
    return number > 0 ? "inf" : "-inf";
  }
  return number;
}

Json json_of(const Value& value) {
  if (value.holds<bool>()) {
    return value.boolean();
  }
  if (value.holds<int64_t>()) {
    return value.integer();
  }
  if (value.holds<double>()) {
    return json_of(value.real());
  }
  if (value.holds<std::string>()) {
    return value.string();
  }
  if (value.empty()) {
    return nullptr;
  }
  Json list = Json::array();
  for (const Value& item : value.list()) {
    list.push_back(json_of(item));
  }
  return list;
}

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false,
                   Json::error_handler_t::replace);  // A path need not be UTF-8.
}

}  // namespace

std::string to_json(const Fields& fields) {
  Json object = Json::object();
  for (const auto& [name, value] : fields) {
    object[name] = json_of(value);
  }
  return dump(object, -1);
}

std::string value_to_json(const Value& value) {
  return dump(json_of(value), -1);
}

std::string to_nested_json(const Fields& fields) {
  Json object = Json::object();
  for (const auto& [name, value] : fields) {
    std::string pointer = '/' + name;
    std::ranges::replace(pointer, '.', '/');
    object[Json::json_pointer(pointer)] = json_of(value);
  }
  return dump(object, 2);
}

std::optional<double> number_in(const Value& value) {
  if (value.holds<double>() || value.holds<int64_t>()) {
    return value.real();
  }
  const bool is_spelled = value == Value("nan") || value == Value("inf") || value == Value("-inf");
  return is_spelled ? std::optional(std::stod(value.string())) : std::nullopt;
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Event::Event(std::string_view name, int64_t step, Value time) {
  fields_.reserve(16);
  with("event", name).with("step", step).with("time", std::move(time));
}

Event& Event::with(std::string_view field, Value value) {
  if ((*this)[field].empty()) {
    fields_.emplace_back(field, std::move(value));
  }
  return *this;
}

Event& Event::restamp() {
  std::ranges::find(fields_, "time", &Fields::value_type::first)->second = unix_seconds();
  return *this;
}

const Value& Event::operator[](std::string_view field) const {
  static const Value nothing;
  const auto found = std::ranges::find(fields_, field, &Fields::value_type::first);
  return found == fields_.end() ? nothing : found->second;
}

bool is_metric(std::string_view field, const Value& value) {
  return value.holds<double>() && field != "time" && field != "seconds";
}

void Events::emit(const Event& event) {
  const std::scoped_lock lock(mutex_);
  if (failed_) {
    return;
  }
  failed_ = event.name() == "failed";
  latest_step_ = std::max(latest_step_.load(), event.step());
  for (const auto& observer : observers_) {
    observer->observe(event);
  }
}

}  // namespace trainer
