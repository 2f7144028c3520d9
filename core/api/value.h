// A boolean, a number, a string or a list, as options, states and events hold them.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace trainer {

/// The value of an option, of a scalar in the state, or of a field of an event.
class Value {
 public:
  using List = std::vector<Value>;

  Value() = default;
  Value(bool value) : data_(value) {}
  template <std::integral Integer>
  Value(Integer value) : data_(static_cast<int64_t>(value)) {}
  Value(double value) : data_(value) {}
  Value(std::string value) : data_(std::move(value)) {}
  Value(std::string_view value) : data_(std::string(value)) {}
  Value(const char* value) : data_(std::string(value)) {}
  Value(List value) : data_(std::move(value)) {}

  bool empty() const { return holds<std::monostate>(); }

  /// `T` is bool, int64_t, double, std::string or List.
  template <class T>
  bool holds() const {
    return std::holds_alternative<T>(data_);
  }

  // Each throws Error if the value is of another type; `real` also takes an integer.
  bool boolean() const;
  int64_t integer() const;
  double real() const;
  const std::string& string() const;
  const List& list() const;

  /// The value as TOML writes it. Reading that text gives back the same bits.
  std::string to_toml() const;

  bool operator==(const Value& other) const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, List> data_;
};

}  // namespace trainer
