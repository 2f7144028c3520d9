#include "hub/data_set.h"

#include <algorithm>
#include <cstdlib>
#include <format>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/hub/environment.h>
#include <trainer/hub/server.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>

#include "files/splits.h"
#include "hub/card.h"
#include "hub/data_files.h"
#include "hub/entry.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

using Strings = std::vector<std::string>;

std::string short_list(Strings names) {
  constexpr size_t most_shown = 40;
  const size_t count = names.size();
  names.resize(std::min(count, most_shown));
  return sdk::join(names, ", ") +
         (count > most_shown ? std::format(" and {} more", count - most_shown) : "");
}

template <class Map>
Strings keys_in(const Map& map) {
  Strings keys;
  for (const auto& entry : map) {
    keys.push_back(entry.first);
  }
  return keys;
}

/// What the entry comes to, as paths in the repository.
struct Choice {
  Strings files;
  Strings validation;
  std::vector<LeftOut> left_out;
  bool is_named = false;
};

class DataSet {
 public:
  DataSet(const std::string& text, const Selection& selection)
      : text_(text),
        entry_(text),
        selection_(selection),
        snapshot_(entry_.pin(*selection.options)) {
    try {
      tree_ = snapshot_.tree();
    } catch (const hub::Unreachable&) {
      if (hub::offline_variable().empty() || !sdk::is_present(snapshot_.folder())) {
        throw;
      }
      list_cached_files();
    }
  }

  HubFiles fetch() {
    Choice choice = choose();
    Strings all = choice.files;
    all.insert(all.end(), choice.validation.begin(), choice.validation.end());
    if (is_tree_partial_) {
      require_all_shards(all);
    }
    snapshot_.fetch(all);
    return {in_cache(choice.files), in_cache(choice.validation), std::move(choice.left_out),
            choice.is_named};
  }

 private:
  /// Older releases of `huggingface_hub` keep no list of the files that they have not downloaded.
  void list_cached_files() {
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(snapshot_.folder())) {
      if (!file.is_directory()) {
        tree_[file.path().lexically_relative(snapshot_.folder())] = {};
      }
    }
    is_tree_partial_ = true;
  }

  /// Names such as train-00001-of-00004.parquet tell how many belong together.
  void require_all_shards(const Strings& files) const {
    for (const std::string& file : files) {
      const size_t of = file.rfind("-of-");
      if (of == std::string::npos) {
        continue;
      }
      const size_t number = file.find_last_not_of("0123456789", of - 1) + 1;
      const Strings present = files_matching(tree_, file.substr(0, number) + "*-of-*");
      if (present.size() < std::strtoull(&file[of + 4], nullptr, 10)) {
        hub::require_network(entry_.name);
      }
    }
  }

  std::vector<fs::path> in_cache(const Strings& paths) const {
    std::vector<fs::path> files;
    files.reserve(paths.size());
    for (const std::string& path : paths) {
      files.push_back(snapshot_.folder() / path);
    }
    return files;
  }

  /// The entry without its path.
  std::string repository() const {
    const std::string text = text_.substr(0, text_.find_last_not_of('/') + 1);
    return entry_.path.empty() ? text : text.substr(0, text.size() - entry_.path.size() - 1);
  }

  /// For what is wrong with the README.
  template <class Action>
  auto by_card(const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      throw Refusal(std::format("{}: {}. Name its files instead, as in {}/FOLDER/*.parquet", text_,
                                error.what(), repository()));
    }
  }

  std::vector<CardSubset> read_card() {
    constexpr size_t largest = 64U << 20U;
    const std::string readme = "README.md";
    std::vector<CardSubset> subsets;
    if (tree_.contains(readme)) {
      snapshot_.fetch({readme});
      subsets = by_card([&] {
        const std::string bytes = sdk::read_file(snapshot_.folder() / readme, largest);
        return subsets_in(sdk::normalize_text(bytes, readme).value_or(bytes));
      });
    }
    if (subsets.empty()) {
      subsets.push_back({.is_default = true});
    }
    return subsets;
  }

  Choice choose() {
    const std::string& path = entry_.path;
    if (tree_.contains(path)) {
      return {.files = {path}, .is_named = true};
    }
    if (path.find_first_of("*?[") != std::string::npos) {
      return of_glob(path);
    }
    const std::vector<CardSubset> subsets = read_card();
    Strings names;
    for (const CardSubset& subset : subsets) {
      names.push_back(subset.name);
    }
    const std::string first = path.substr(0, path.find('/'));
    const auto named = std::ranges::find(subsets, first, &CardSubset::name);
    auto chosen = named;
    if (named == subsets.end() && std::ranges::count(subsets, true, &CardSubset::is_default) == 1) {
      chosen = std::ranges::find(subsets, true, &CardSubset::is_default);
    }
    const std::string split =
        named == subsets.end() ? path : path.substr(std::min(path.size(), first.size() + 1));
    NamedSplits splits;
    if (chosen != subsets.end()) {
      splits = by_card([&] { return splits_in(tree_, *chosen); });
      if (split.empty() && !splits.empty()) {
        return of_splits(splits);
      }
      if (splits.contains(split)) {
        return {.files = splits.at(split)};
      }
    }
    if (!path.empty() && !files_matching(tree_, path + "/**").empty()) {
      return of_glob(path);
    }
    if (path.empty() && chosen == subsets.end()) {
      throw Refusal(std::format("{} has several subsets and no default. Name one, as in {}/{}: {}",
                                text_, repository(), names.front(), short_list(names)));
    }
    if (split.empty()) {
      throw Refusal(std::format(
          "{} has no data in Parquet, Arrow, JSON, CSV or text files, and no loading script is "
          "ever run. Name its files, as in {}/PATH, or try the Hub's conversion, "
          "{}{}@refs/convert/parquet/SUBSET. It has {}",
          text_, repository(), hub_prefix, entry_.name.id, short_list(keys_in(tree_))));
    }
    std::string message = std::format("{} has nothing called {}. Name one of", repository(), path);
    for (const auto& [kind, choices] : {std::pair("subsets", short_list(names)),
                                        {"splits", short_list(keys_in(splits))},
                                        {"files", short_list(keys_in(tree_))}}) {
      message += choices.empty() ? "" : std::format("\n  its {}: {}", kind, choices);
    }
    throw Refusal(message);
  }

  /// The one split of this kind: that with the usual name, or the only one with a word for it.
  static std::optional<std::string> split_of_kind(const NamedSplits& splits, Split kind,
                                                  const std::string& usual) {
    if (splits.contains(usual)) {
      return usual;
    }
    const Strings names = keys_in(splits);
    const std::vector<Split> kinds = splits_of({names.begin(), names.end()}, {});
    if (std::ranges::count(kinds, kind) != 1) {
      return std::nullopt;
    }
    return names[std::ranges::find(kinds, kind) - kinds.begin()];
  }

  Choice of_splits(const NamedSplits& splits) const {
    const bool trains = selection_.use == Use::training;
    const auto validation = split_of_kind(splits, Split::validation, "validation");
    const auto test = split_of_kind(splits, Split::test, "test");
    const auto held_out = validation ? validation : test;
    auto read = trains ? split_of_kind(splits, Split::train, "train") : held_out;
    if (!read && !held_out && splits.size() == 1) {
      read = splits.begin()->first;
    }
    const std::string subset = entry_.path.empty() ? repository() : text_;
    if (!read && !selection_.as_listed) {
      throw Refusal(std::format("{} does not say which split to {} on. Name one, as in {}/{}: {}",
                                text_, trains ? "train" : "evaluate", subset,
                                splits.rbegin()->first, short_list(keys_in(splits))));
    }
    Choice choice;
    for (const auto& [name, files] : splits) {
      if (name == read || selection_.as_listed) {
        choice.files.insert(choice.files.end(), files.begin(), files.end());
      } else if (name == validation && selection_.wants_validation) {
        choice.validation = files;
      } else {
        choice.left_out.push_back({subset + '/' + name, "another split"});
      }
    }
    return choice;
  }

  /// A folder or a glob means what it would on this machine.
  Choice of_glob(const std::string& pattern) const {
    Strings files = files_matching(tree_, pattern);
    std::ranges::move(files_matching(tree_, pattern + "/**"), std::back_inserter(files));
    const std::set<std::string> distinct(files.begin(), files.end());
    files.assign(distinct.begin(), distinct.end());
    std::erase_if(files, is_about_the_data);
    if (files.empty()) {
      throw Refusal(
          std::format("no file matches {}; there are {}", text_, short_list(keys_in(tree_))));
    }
    if (selection_.as_listed) {
      return {.files = files};
    }
    const size_t wildcard = pattern.find_first_of("*?[");
    const fs::path fixed = snapshot_.folder() / pattern.substr(0, wildcard);
    const std::vector<Split> splits =
        splits_of(in_cache(files), wildcard == std::string::npos ? fixed : fixed.parent_path());
    const std::set<Split> read =
        splits_to_read({splits.begin(), splits.end()}, selection_.use, text_);
    Choice choice;
    for (size_t index = 0; index < files.size(); ++index) {
      if (read.contains(splits[index])) {
        choice.files.push_back(files[index]);
      } else if (splits[index] == Split::validation && selection_.wants_validation) {
        choice.validation.push_back(files[index]);
      } else {
        choice.left_out.push_back({repository() + '/' + files[index], "another split"});
      }
    }
    return choice;
  }

  std::string text_;
  HubEntry entry_;
  const Selection& selection_;
  hub::Snapshot snapshot_;
  hub::Tree tree_;
  bool is_tree_partial_ = false;
};

}  // namespace

HubFiles fetch_data_set(const std::string& entry, const Selection& selection) {
  return DataSet(entry, selection).fetch();
}

}  // namespace trainer::data
