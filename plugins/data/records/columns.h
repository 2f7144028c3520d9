// The options `data.columns`, which say under which key a record holds each of its parts.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include <trainer/api/options.h>

namespace trainer::data {

class Columns {
 public:
  /// For the section, and for each entry of its arrays of tables.
  static void declare_options(Options& options);

  Columns() = default;
  explicit Columns(const Options& options);

  /// By their roles.
  const std::map<std::string, std::string, std::less<>>& stated() const { return stated_; }
  bool is_stated(std::string_view role) const { return stated_.contains(role); }
  /// Whether some role is stated to be under this key.
  bool names(std::string_view key) const;
  /// A role that is not stated is under its own name, unless another role has taken that. It is
  /// then under a key that no record has.
  std::string_view key_of(std::string_view role) const;

 private:
  std::map<std::string, std::string, std::less<>> stated_;
};

}  // namespace trainer::data
