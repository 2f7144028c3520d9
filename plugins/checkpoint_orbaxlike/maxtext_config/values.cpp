#include "values.h"

#include <format>
#include <limits>
#include <vector>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::orbax::maxtext_config {

int64_t take_count(Translation& keys, const std::string& key, int64_t fallback) {
  constexpr int64_t largest = std::numeric_limits<int32_t>::max();
  const int64_t count = keys.integer(key, fallback);
  if (count >= 1 && count <= largest) {
    return count;
  }
  keys.refuse(key, std::format("it must be from 1 to {}", largest));
  return 1;
}

double take_fraction(Translation& keys, const std::string& key, double fallback) {
  const double fraction = keys.real(key, fallback);
  if (fraction >= 0 && fraction <= 1) {
    return fraction;
  }
  keys.refuse(key, "it must be from 0 to 1");
  return fallback;
}

std::string take_choice(
    Translation& keys, const std::string& key,
    std::initializer_list<std::pair<std::string_view, std::string_view>> pairs) {
  const std::string word = sdk::lower_case(keys.text(key));
  std::vector<std::string> known;
  for (const auto& [theirs, ours] : pairs) {
    if (word.empty() || word == theirs) {
      return std::string(ours);
    }
    known.emplace_back(theirs);
  }
  keys.refuse(key, "trainer has counterparts only of " + sdk::join(known, ", "));
  return std::string(pairs.begin()->second);
}

std::string absolute_path(const std::string& path) {
  return sdk::absolute_path(path.empty() ? "." : path).string();
}

std::string path_to_replace(std::string_view option) {
  return std::format("/replace/{}/as/the/note/at/the/top/says", option);
}

}  // namespace trainer::orbax::maxtext_config
