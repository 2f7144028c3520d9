// The fields of an event from a file, where any of them may be missing or of another type.
#pragma once

#include <limits>
#include <optional>
#include <string>

#include <trainer/api/value.h>

namespace trainer::report {

/// Also reads the strings that stand for numbers which are not finite.
inline std::optional<double> number_in(const Value& value) {
  using Limits = std::numeric_limits<double>;
  if (value.holds<double>() || value.holds<int64_t>()) {
    return value.real();
  }
  if (!value.holds<std::string>()) {
    return std::nullopt;
  }
  const std::string& text = value.string();
  return text == "nan"    ? std::optional(Limits::quiet_NaN())
         : text == "inf"  ? std::optional(Limits::infinity())
         : text == "-inf" ? std::optional(-Limits::infinity())
                          : std::nullopt;
}

inline std::string text_in(const Value& value) {
  return value.holds<std::string>() ? value.string() : value.empty() ? "" : value.to_toml();
}

}  // namespace trainer::report
