// Which parameters or layers a transform applies to.
#pragma once

#include <string>
#include <vector>

#include <trainer/api/options.h>
#include <trainer/api/tensor/parameter.h>

namespace trainer::transforms {

/// The globs of one option.
class Filter {
 public:
  /// Declares the option `filter`, which chooses parameters.
  static Option& declare(Options& options);

  explicit Filter(const Options& options, std::string key = "filter");

  /// With no globs, any name matches.
  bool matches(const std::string& name) const;
  /// With no globs, the matrices of attention and of the MLPs match.
  bool matches(const Parameter& parameter) const;

  /// Refuses a glob that matches none of `names`, each of which is a `what`.
  void check(const std::vector<std::string>& names, std::string_view what) const;
  void check(const std::vector<Parameter*>& parameters, std::string_view what = "parameter") const;
  /// Refuses an entry that is left with nothing.
  [[noreturn]] void refuse_as_idle() const;

 private:
  const Options* options_;
  std::string key_;
};

std::vector<std::string> names_of(const std::vector<Parameter*>& parameters);

/// All the names, with those that differ only in a number together: "layers.{0-3,7}.mlp".
std::string list_briefly(const std::vector<std::string>& names);

}  // namespace trainer::transforms
