#include "observe/text.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <format>

#include <trainer/sdk/io/text.h>

namespace trainer {
namespace {

bool is_control(uint32_t code) {
  return (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0);
}

}  // namespace

std::string printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto [code, length] = sdk::first_character(bytes);
    if (length > 0 && !is_control(code)) {
      text += bytes.substr(0, length);
    } else if (code != '\r') {
      text += "\uFFFD";
    }
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

std::string abridged(std::string_view text) {
  constexpr size_t longest = 48;
  return text.size() <= longest
             ? std::string(text)
             : std::string(text.substr(0, sdk::whole_characters(text.substr(0, longest - 3)))) +
                   "...";
}

std::string describe_duration(double seconds) {
  const int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 60) {
    return std::format("{} s", whole);
  }
  if (whole < 3600) {
    return std::format("{} min {} s", whole / 60, whole % 60);
  }
  return std::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

std::string describe_size(size_t bytes) {
  auto size = static_cast<double>(bytes) / 1000;
  for (const std::string_view unit : {"kB", "MB", "GB"}) {
    if (size < 1000) {
      return std::format("{:.1f} {}", size, unit);
    }
    size /= 1000;
  }
  return std::format("{:.1f} TB", size);
}

}  // namespace trainer
