// Reads environment variables.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <format>
#include <optional>
#include <string>

#include <trainer/api/error.h>

namespace trainer {

/// Returns nothing if the variable is unset or empty.
inline std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any.
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

/// Throws a Refusal if the variable holds anything but a count.
template <class Integer = int>
std::optional<Integer> count_variable(const char* name) {
  const std::optional<std::string> text = variable(name);
  if (!text) {
    return std::nullopt;
  }
  Integer count = 0;
  const char* end = text->data() + text->size();
  if (const auto [stop, error] = std::from_chars(text->data(), end, count);
      stop != end || error != std::errc() || count < 0) {
    throw Refusal(
        std::format("the variable {} is '{}', not a count; correct it or unset it", name, *text));
  }
  return count;
}

}  // namespace trainer
