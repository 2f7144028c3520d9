#include "report/run_names.h"

#include <algorithm>

namespace trainer::report {

std::vector<std::string> distinct_names(const std::vector<std::filesystem::path>& folders) {
  std::vector<std::string> names;
  for (const std::filesystem::path& folder : folders) {
    std::filesystem::path name = folder.filename();
    const auto ends_alike = [&](const std::filesystem::path& other) {
      return other != folder && other.string().ends_with('/' + name.string());
    };
    for (std::filesystem::path above = folder.parent_path();
         above.has_relative_path() && std::ranges::any_of(folders, ends_alike);
         above = above.parent_path()) {
      name = above.filename() / name;
    }
    names.push_back(name.string());
  }
  return names;
}

}  // namespace trainer::report
