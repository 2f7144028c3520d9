// Matches the names of modules as the library `peft` does.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace trainer::hf {

/// A key of `alpha_pattern`, which `peft` takes as a regular expression for whole parts at the end
/// of a module's name.
class ModulePattern {
 public:
  explicit ModulePattern(const std::string& key);

  /// Nothing if the key is malformed, or the search takes too long.
  std::optional<bool> matches(const std::string& module) const;

 private:
  /// The compiled pattern. PCRE2's syntax includes Python's.
  std::shared_ptr<void> compiled_;
};

}  // namespace trainer::hf
