#include "module_pattern.h"

#include <format>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace trainer::hf {

ModulePattern::ModulePattern(const std::string& key) {
  // The key is not trusted, so its steps are limited. A sensible one takes a few hundred on a name.
  const std::string source = std::format(R"((*LIMIT_MATCH=100000)(.*\.)?({})$)", key);
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                PCRE2_ANCHORED | PCRE2_UTF, &error, &offset, nullptr),
                  pcre2_code_free);
}

std::optional<bool> ModulePattern::matches(const std::string& module) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> found(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  // PCRE2 also reports an error here for a pattern that did not compile.
  const int result = pcre2_match(static_cast<const pcre2_code*>(compiled_.get()),
                                 reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0,
                                 found.get(), nullptr);
  return result >= 0 || result == PCRE2_ERROR_NOMATCH ? std::optional(result >= 0) : std::nullopt;
}

}  // namespace trainer::hf
