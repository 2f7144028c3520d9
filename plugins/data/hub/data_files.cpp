#include "hub/data_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <format>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::data {
namespace {

using RepositoryPaths = std::vector<std::string>;

/// Of formats that are equally common in a repository, the first is taken.
constexpr std::array<std::string_view, 8> data_extensions{"parquet", "arrow", "jsonl", "json",
                                                          "csv",     "txt",   "tsv",   "ndjson"};

std::string last_part_of(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

/// Follows all places in the pattern at once, so that many `**` cost no more than one.
bool glob_matches(const RepositoryPaths& pattern, const std::string& path) {
  std::set<size_t> places{0};
  for (const std::string& part : sdk::split(path, '/')) {
    std::set<size_t> next;
    for (auto place = places.begin(); place != places.end() && *place < pattern.size(); ++place) {
      const bool is_deep = pattern[*place] == "**";
      if (is_deep) {
        places.insert(*place + 1);
      }
      if (fnmatch(pattern[*place].c_str(), part.c_str(), FNM_PERIOD | FNM_NOESCAPE) == 0) {
        next.insert({is_deep ? *place : *place + 1, *place + 1});
      }
    }
    places.swap(next);
  }
  return places.contains(pattern.size());
}

/// "a.jsonl.gz" has the extension "jsonl". Empty if it is no data file.
std::string_view data_extension_of(const std::string& path) {
  const RepositoryPaths parts = sdk::split(sdk::lower_case(last_part_of(path)), '.');
  const auto* found = std::ranges::find_first_of(data_extensions, std::span(parts).subspan(1));
  return found != data_extensions.end() ? *found : "";
}

RepositoryPaths data_files_matching(const hub::Tree& tree, const std::string& pattern) {
  const auto has_special_folder = [](const std::string& path) {
    return ('/' + path.substr(0, path.rfind('/') + 1)).find("/__") != std::string::npos;
  };
  RepositoryPaths files = files_matching(tree, pattern);
  std::erase_if(files, [&](const std::string& path) {
    return path != pattern && (data_extension_of(path).empty() || is_about_the_data(path) ||
                               (has_special_folder(path) && !has_special_folder(pattern)));
  });
  return files;
}

/// From names such as data/train_sft-00000-of-00003.parquet.
NamedSplits splits_of_shards(const RepositoryPaths& files, size_t root_length) {
  constexpr const char* number = "[0-9][0-9][0-9][0-9][0-9]";
  const std::string pattern = std::format("data/*-{0}-of-{0}*.*", number);
  NamedSplits splits;
  for (const std::string& file : files) {
    if (fnmatch(pattern.c_str(), file.c_str() + root_length, FNM_PATHNAME) == 0) {
      const std::string name = last_part_of(file);
      splits[name.substr(0, name.rfind('-', name.find("-of-") - 1))].push_back(file);
    }
  }
  return splits;
}

NamedSplits splits_by_words(const RepositoryPaths& files, size_t root_length, bool in_folders) {
  static const std::map<std::string, std::string> split_of_word{
      {"train", "train"},      {"training", "train"}, {"validation", "validation"},
      {"valid", "validation"}, {"dev", "validation"}, {"val", "validation"},
      {"test", "test"},        {"testing", "test"},   {"eval", "test"},
      {"evaluation", "test"}};
  NamedSplits splits;
  for (const std::string& file : files) {
    const std::string name = last_part_of(file);
    const std::string text =
        in_folders ? file.substr(root_length, file.size() - name.size() - root_length) : name;
    std::set<std::string> names;
    for (size_t begin = 0, end = 0;
         (end = text.find_first_of("-._ 0123456789/", begin)) != std::string::npos;
         begin = end + 1) {
      const auto found = split_of_word.find(text.substr(begin, end - begin));
      if (found != split_of_word.end() && names.insert(found->second).second) {
        splits[found->second].push_back(file);
      }
    }
  }
  return splits;
}

/// A repository may hold its data twice, or notes beside it.
void keep_commonest_format(RepositoryPaths& files) {
  const auto format_of = [](std::string_view extension) {
    return extension.find("json") != std::string_view::npos ? "json" : extension;
  };
  const std::string_view commonest =
      std::ranges::max(data_extensions, {}, [&](std::string_view extension) {
        return std::ranges::count(files, extension, data_extension_of);
      });
  std::erase_if(files, [&](const std::string& file) {
    return format_of(data_extension_of(file)) != format_of(commonest);
  });
}

/// `root` is empty, or a folder with a slash at its end.
NamedSplits infer_splits(const hub::Tree& tree, const std::string& root) {
  const RepositoryPaths files = data_files_matching(tree, root + "**");
  NamedSplits splits = splits_of_shards(files, root.size());
  for (const bool in_folders : {true, false}) {
    if (splits.empty()) {
      splits = splits_by_words(files, root.size(), in_folders);
    }
  }
  if (splits.empty() && !files.empty()) {
    splits["train"] = files;
  }
  for (auto& [name, its_files] : splits) {
    keep_commonest_format(its_files);
  }
  return splits;
}

}  // namespace

std::vector<std::string> files_matching(const hub::Tree& tree, const std::string& pattern) {
  if (tree.contains(pattern)) {
    return {pattern};
  }
  const std::string fixed = pattern.substr(0, pattern.find_first_of("*?["));
  const RepositoryPaths parts = sdk::split(pattern, '/');
  RepositoryPaths files;
  for (auto file = tree.lower_bound(fixed); file != tree.end() && file->first.starts_with(fixed);
       ++file) {
    if (glob_matches(parts, file->first)) {
      files.push_back(file->first);
    }
  }
  return files;
}

bool is_about_the_data(const std::string& path) {
  const std::string name = last_part_of(path);
  return name.starts_with("README") || name.starts_with("LICENSE") || name == "config.json" ||
         name == "dataset_info.json" || name == "dataset_infos.json" ||
         name == "dataset_dict.json" || name == "state.json";
}

NamedSplits splits_in(const hub::Tree& tree, const CardSubset& subset) {
  const auto within = [&](const std::string& pattern) {
    const std::string path = (std::filesystem::path(subset.folder) / pattern).lexically_normal();
    return path == "." ? "" : path;
  };
  if (subset.patterns.empty()) {
    return infer_splits(tree, within(""));
  }
  NamedSplits splits;
  std::set<std::pair<std::string, std::string>> seen;
  for (const auto& [split, pattern] : subset.patterns) {
    const RepositoryPaths files = data_files_matching(tree, within(pattern));
    if (files.empty() && pattern.find_first_of("*?[") == std::string::npos) {
      throw Refusal(std::format("its README.md names {:.200}, which it lacks", within(pattern)));
    }
    for (const std::string& file : files) {
      if (seen.emplace(split, file).second) {
        splits[split].push_back(file);
      }
    }
  }
  return splits;
}

}  // namespace trainer::data
