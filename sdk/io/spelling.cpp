#include <trainer/sdk/io/spelling.h>

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>

namespace trainer::sdk {

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') {
      letter = static_cast<char>(letter - 'A' + 'a');
    }
  }
  return result;
}

size_t edit_distance(std::string_view first, std::string_view second) {
  constexpr size_t longest_compared = 256;
  const std::string a = lower_case(first.substr(0, longest_compared));
  const std::string b = lower_case(second.substr(0, longest_compared));
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string nearest(std::string_view name, const std::vector<std::string>& candidates) {
  const std::string typed = lower_case(name);
  // An abbreviation ("warmup" for "warmup_steps") or a spelled-out name ("learning_rate" for "lr")
  // is many edits away, yet a likelier meaning than anything but a slip of the finger.
  const auto score = [&](const std::string& candidate) {
    const size_t distance = edit_distance(typed, candidate);
    std::string initials;
    for (const std::string& word : split(typed, '_')) {
      initials += word.substr(0, 1);
    }
    const bool related = candidate.find(typed) != std::string::npos ||
                         typed.find(candidate) != std::string::npos || candidate == initials;
    return std::pair(distance > 1 && !related, distance);
  };
  const auto best = std::ranges::min_element(candidates, {}, score);
  return best == candidates.end() ? "" : *best;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    text += i == 0 ? "" : separator;
    text += items[i];
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

bool matches_parts(const std::string& glob, const std::string& name) {
  return std::ranges::any_of(std::array{glob, glob + ".*", "*." + glob, "*." + glob + ".*"},
                             [&](const std::string& pattern) {
                               return fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
                             });
}

std::string nearest_parts(std::string_view glob, const std::vector<std::string>& names) {
  std::set<std::string> runs;
  for (const std::string& name : names) {
    for (size_t begin = 0; begin < name.size();
         begin = std::min(name.find('.', begin), name.size()) + 1) {
      for (size_t end = begin; end != std::string::npos;) {
        end = name.find('.', end + 1);
        runs.insert(name.substr(begin, end - begin));
      }
    }
  }
  return nearest(glob, {runs.begin(), runs.end()});
}

}  // namespace trainer::sdk
