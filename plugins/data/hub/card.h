// The `configs` in the YAML at the top of a data set's README.md. The Hub calls them subsets.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trainer::data {

struct CardSubset {
  std::string name;
  bool is_default = false;
  /// `data_dir`
  std::string folder;
  /// `data_files`: the name of a split, and a path or a glob below the folder.
  std::vector<std::pair<std::string, std::string>> patterns;
};

/// Empty if the README declares none. Throws a Refusal for one that cannot be understood.
std::vector<CardSubset> subsets_in(std::string_view readme);

}  // namespace trainer::data
