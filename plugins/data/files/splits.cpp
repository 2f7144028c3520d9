#include "files/splits.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include <trainer/sdk/io/spelling.h>

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

struct SplitWord {
  Split split = Split::none;
  /// Without a training split beside it, it is likely to mean something else.
  bool is_ambiguous = false;
};

/// Those of the library `datasets`. It takes "eval" for the test split, but data that is called so
/// beside "train" is nearly always meant for evaluation while training.
const std::map<std::string, SplitWord>& split_words() {
  using enum Split;
  static const std::map<std::string, SplitWord> words{{"train", {train}},
                                                      {"training", {train}},
                                                      {"validation", {validation}},
                                                      {"valid", {validation}},
                                                      {"val", {validation}},
                                                      {"dev", {validation, true}},
                                                      {"eval", {validation, true}},
                                                      {"evaluation", {validation, true}},
                                                      {"test", {test}},
                                                      {"testing", {test, true}}};
  return words;
}

/// A word of a split within one name.
struct SplitMark {
  Split split = Split::none;
  /// The name's words before it.
  std::string prefix;
  /// It is all that the name says, but for numbers and extensions: "test-00001-of-00004.jsonl".
  bool stands_alone = false;
};

/// A held-out split wins over "train" in the same name.
SplitMark mark_in(const fs::path& name) {
  const std::string text = sdk::lower_case(name.string());
  const auto divides = [](char letter) {
    return letter == '-' || letter == '_' || letter == '.' || (letter >= '0' && letter <= '9');
  };
  SplitMark mark;
  std::string prefix;
  for (auto begin = text.begin();
       (begin = std::find_if_not(begin, text.end(), divides)) != text.end();) {
    const auto end = std::find_if(begin, text.end(), divides);
    const std::string word(begin, end);
    const bool is_extension = std::find(text.begin(), begin, '.') != begin;
    const auto found = split_words().find(word);
    if (found != split_words().end() && (mark.split == Split::none || mark.split == Split::train)) {
      mark = {found->second.split, prefix, prefix.empty() && !found->second.is_ambiguous};
    } else if (!is_extension && word != "of") {
      mark.stands_alone = false;
    }
    prefix += word + ' ';
    begin = end;
  }
  return mark;
}

/// Calls `visit(folder, mark, is_prominent)` for each name on the way from `root` to the file.
template <class Visit>
void visit_marks(const fs::path& file, const fs::path& root, const Visit& visit) {
  fs::path folder = root;
  for (const fs::path& name : file.lexically_relative(root)) {
    visit(folder, mark_in(name), folder == root || folder / name == file);
    folder /= name;
  }
}

}  // namespace

std::vector<Split> splits_of(const std::vector<fs::path>& files, const fs::path& root) {
  std::set<std::pair<fs::path, std::string>> beside_train;
  for (const fs::path& file : files) {
    visit_marks(file, root, [&](const fs::path& folder, const SplitMark& mark, bool /*unused*/) {
      if (mark.split == Split::train) {
        beside_train.emplace(folder, mark.prefix);
      }
    });
  }
  std::vector<Split> splits;
  for (const fs::path& file : files) {
    Split& split = splits.emplace_back(Split::none);
    visit_marks(file, root, [&](const fs::path& folder, const SplitMark& mark, bool is_prominent) {
      const bool counts = beside_train.contains({folder, mark.prefix}) ||
                          (mark.stands_alone && is_prominent && split == Split::none);
      if (mark.split != Split::none && counts && (split == Split::none || split == Split::train)) {
        split = mark.split;
      }
    });
  }
  return splits;
}

}  // namespace trainer::data
