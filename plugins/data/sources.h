// The options of `files`, checked and sorted into what is trained on and what is evaluated.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/options.h>

#include "rows/subset.h"
#include "selection.h"

namespace trainer::data {

struct Source {
  /// For messages: "data.mix.0.train".
  std::string option;
  /// Empty unless it is one of several.
  std::string name;
  /// It has no entries for the demo's text.
  Selection selection;
  std::optional<Subset> subset;
  double weight = 1;
  /// The options in which `format` was stated for it.
  const Options* format_options = nullptr;
  /// Those of the section, or of its entry in an array of tables.
  const Options* options = nullptr;

  /// Whatever is wrong with data is the fault of the option that names it.
  template <class Action>
  auto blaming(const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      throw Refusal(option + ": " + error.what());
    }
  }
};

/// The option `encoding`, as `sdk::find_encoding` spells it. Refuses an unknown one.
std::string encoding_in(const Options& options);

struct Sources {
  static void declare_options(Options& options);
  explicit Sources(Options& options);

  /// None for synthetic data.
  std::vector<Source> training;
  std::vector<Source> evaluation;
};

}  // namespace trainer::data
