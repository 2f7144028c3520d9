#include <set>

#include <trainer/sdk/io/file.h>

#include "under_test.h"

namespace trainer::testing {

std::string steps_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const std::filesystem::path& path : sdk::list_folder(folder)) {
    std::string name = path.filename();
    const size_t digit = name.find_first_of("0123456789");
    if (name.starts_with('.') || name.starts_with("checkpoints_index")) {
      continue;
    }
    const int64_t step = digit == std::string::npos ? 0 : std::stoll(name.substr(digit));
    if (const std::string unfinished = under_test().unfinished_name_for(step);
        name.starts_with(unfinished)) {
      name.replace(0, unfinished.size(), std::to_string(step) + ".unfinished");
    } else if (const std::string usual = under_test().name_for(step); name.starts_with(usual)) {
      name.replace(0, usual.size(), std::to_string(step));
    }
    names.insert(name);
  }
  std::string joined;
  for (const std::string& name : names) {
    joined += (joined.empty() ? "" : " ") + name;
  }
  return joined;
}

}  // namespace trainer::testing
