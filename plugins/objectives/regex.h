// Perl's regular expressions, on PCRE2.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;

namespace trainer::objectives {

class Regex {
 public:
  /// Throws a Refusal that says what is wrong with it, and where.
  explicit Regex(std::string_view pattern);

  bool has_group() const;
  /// What the first group takes in the last match, or with no group all of it. A search that
  /// backtracks without end finds nothing.
  std::optional<std::string_view> last_match(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace trainer::objectives
