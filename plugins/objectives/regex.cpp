#include "regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <format>

#include <trainer/api/error.h>

namespace trainer::objectives {

Regex::Regex(std::string_view pattern) {
  int fault = 0;
  PCRE2_SIZE offset = 0;
  // A model may write bytes that are no UTF-8.
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, &fault, &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(fault, message.data(), message.size());
    throw Refusal(
        std::format("{}, at byte {}", reinterpret_cast<const char*>(message.data()), offset));
  }
}

bool Regex::has_group() const {
  uint32_t groups = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_CAPTURECOUNT, &groups);
  return groups > 0;
}

std::optional<std::string_view> Regex::last_match(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
  const PCRE2_SIZE* const wanted = bounds + (has_group() ? 2 : 0);
  std::optional<std::string_view> found;
  // An empty match at the end of the text would hide the one before.
  for (size_t start = 0;
       (start == 0 || start < text.size()) &&
       pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                   start > 0 ? PCRE2_NOTEMPTY : 0, match.get(), nullptr) > 0;
       start = std::max(bounds[1], start + 1)) {
    found = wanted[0] == PCRE2_UNSET ? "" : text.substr(wanted[0], wanted[1] - wanted[0]);
  }
  return found;
}

}  // namespace trainer::objectives
