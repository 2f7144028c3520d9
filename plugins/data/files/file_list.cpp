#include "files/file_list.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <format>
#include <iterator>
#include <map>
#include <set>
#include <system_error>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>
#include <trainer/sdk/io/url.h>

#include "cache/entry.h"
#include "files/bucket_files.h"
#include "hub/entry.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

bool has_wildcard(const fs::path& path) {
  return path.native().find_first_of("*?[") != std::string::npos;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// A run's output changes as it trains, and by default lies below the working directory.
bool is_our_output(const fs::path& path) {
  return path.extension() == cache_entry_extension ||
         (sdk::is_present(path / "run.json") && sdk::is_present(path / "config.toml"));
}

/// In order of name, so that of two links to one folder the same is followed on every machine.
std::set<fs::path> children_matching(const fs::path& folder, const fs::path& pattern,
                                     std::vector<LeftOut>& left_out) {
  std::set<fs::path> children;
  if (!is_folder(folder)) {
    return children;
  }
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path name = entry.path().filename();
    if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) {
      continue;
    }
    if (fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) != 0) {
      left_out.push_back({entry.path(), "hidden"});
    } else if (is_our_output(entry.path())) {
      left_out.push_back({entry.path(), "written by a run"});
    } else {
      children.insert(entry.path());
    }
  }
  if (error) {
    throw Refusal(std::format("cannot list {}: {}", folder.string(), error.message()));
  }
  return children;
}

/// Adds `path` and all below it. `visited` keeps a link from leading in a circle.
void add_tree(const fs::path& path, std::set<fs::path>& found, std::set<fs::path>& visited,
              std::vector<LeftOut>& left_out) {
  if (is_folder(path) && !visited.insert(fs::canonical(path)).second) {
    return;
  }
  found.insert(path);
  for (const fs::path& child : children_matching(path, "*", left_out)) {
    add_tree(child, found, visited, left_out);
  }
}

std::set<fs::path> trees_of(const std::set<fs::path>& paths, std::vector<LeftOut>& left_out) {
  std::set<fs::path> found;
  std::set<fs::path> visited;
  for (const fs::path& path : paths) {
    add_tree(path, found, visited, left_out);
  }
  return found;
}

/// Part by part, since a folder on the way to a glob may itself have brackets in its name.
std::set<fs::path> expand(const fs::path& entry, Listing& listing) {
  bool is_literal = true;
  std::set<fs::path> matches{fs::path()};
  for (const fs::path& part : entry) {
    is_literal = is_literal && sdk::is_present(listing.root / part);
    if (is_literal) {
      listing.root /= part;
    }
    std::set<fs::path> next;
    for (const fs::path& folder : matches) {
      if (sdk::is_present(folder / part)) {
        next.insert(folder / part);
      } else if (part == "**") {
        next.merge(trees_of({folder}, listing.left_out));
      } else if (has_wildcard(part)) {
        next.merge(children_matching(folder, part, listing.left_out));
      }
    }
    matches.swap(next);
  }
  return matches;
}

}  // namespace

Listing list_files(const std::string& entry) {
  if (sdk::is_bucket_url(entry)) {
    return list_files(download_entry(entry));
  }
  Listing listing;
  // Megatron's files go by their common prefix.
  const bool is_prefix = !sdk::is_present(entry) && sdk::is_present(entry + ".idx");
  const std::set<fs::path> matches = expand(is_prefix ? entry + ".bin" : entry, listing);
  if (matches.empty()) {
    if (has_wildcard(entry)) {
      throw Refusal("no file matches " + entry);
    }
    const std::string name = fs::path(entry).lexically_relative(listing.root);
    const bool may_be_on_hub = std::ranges::count(name, '/') == 1;
    throw Refusal(std::format(
        "{} does not exist, or cannot be reached{}", entry,
        may_be_on_hub ? std::format("; for a data set on the Hub, write {}{}", hub_prefix, name)
                      : ""));
  }
  std::ranges::remove_copy_if(trees_of(matches, listing.left_out),
                              std::back_inserter(listing.files), is_folder);
  if (listing.files.empty()) {
    throw Refusal("there are no files in " + entry);
  }
  listing.is_named = listing.files.front() == listing.root;
  return listing;
}

std::string describe_left_out(const std::vector<LeftOut>& all) {
  constexpr size_t most_shown = 12;
  std::map<std::string, std::set<std::string>> by_reason;
  for (const auto& [path, reason] : all) {
    by_reason[reason].insert(path.string());
  }
  std::string text;
  for (const auto& [reason, paths] : by_reason) {
    std::vector<std::string> shown(paths.begin(), paths.end());
    shown.resize(std::min(shown.size(), most_shown));
    text += std::format("\n  left out ({}): {}", reason, sdk::join(shown, ", "));
    if (paths.size() > shown.size()) {
      text += std::format(" and {} more", paths.size() - shown.size());
    }
  }
  return text;
}

std::string label_of(const fs::path& entry) {
  constexpr size_t longest = 64;
  const std::string& text = entry.native();
  // On the Hub, all that follows the owner, since the last part may only be "train".
  const std::string name =
      is_on_hub(text) ? text.substr(text.find('/', std::string_view(hub_prefix).size()) + 1)
                      : entry.stem().string();
  std::string label;
  for (const char letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    if (label.size() >= longest && sdk::whole_characters(label) == label.size()) {
      break;
    }
    if (code >= 0x80 || std::isalnum(code) != 0 || letter == '_') {
      label += letter;
    } else if (!label.empty() && !label.ends_with('-')) {
      label += '-';
    }
  }
  if (label.ends_with('-')) {
    label.pop_back();
  }
  if (!label.empty()) {
    return label;
  }
  return entry.has_relative_path() ? label_of(entry.parent_path()) : "data";
}

}  // namespace trainer::data
