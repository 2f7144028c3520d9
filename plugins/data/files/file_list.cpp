#include "files/file_list.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <format>
#include <iterator>
#include <set>
#include <system_error>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "cache.h"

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
std::set<fs::path> children_matching(const fs::path& folder, const fs::path& pattern) {
  std::set<fs::path> children;
  if (!is_folder(folder)) {
    return children;
  }
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (fnmatch(pattern.c_str(), entry.path().filename().c_str(), FNM_PERIOD) == 0 &&
        !is_our_output(entry.path())) {
      children.insert(entry.path());
    }
  }
  if (error) {
    throw Refusal(std::format("cannot list {}: {}", folder.string(), error.message()));
  }
  return children;
}

/// Adds `path` and all below it. `visited` keeps a link from leading in a circle.
void add_tree(const fs::path& path, std::set<fs::path>& found, std::set<fs::path>& visited) {
  if (is_folder(path) && !visited.insert(fs::canonical(path)).second) {
    return;
  }
  found.insert(path);
  for (const fs::path& child : children_matching(path, "*")) {
    add_tree(child, found, visited);
  }
}

std::set<fs::path> trees_of(const std::set<fs::path>& paths) {
  std::set<fs::path> found;
  std::set<fs::path> visited;
  for (const fs::path& path : paths) {
    add_tree(path, found, visited);
  }
  return found;
}

/// Part by part, since a folder on the way to a glob may itself have brackets in its name.
std::set<fs::path> expand(const fs::path& entry) {
  std::set<fs::path> matches{fs::path()};
  for (const fs::path& part : entry) {
    std::set<fs::path> next;
    for (const fs::path& folder : matches) {
      if (sdk::is_present(folder / part)) {
        next.insert(folder / part);
      } else if (part == "**") {
        next.merge(trees_of({folder}));
      } else if (has_wildcard(part)) {
        next.merge(children_matching(folder, part));
      }
    }
    matches.swap(next);
  }
  return matches;
}

}  // namespace

std::vector<fs::path> list_files(const std::vector<std::string>& entries) {
  std::vector<fs::path> files;
  for (const std::string& entry : entries) {
    // Megatron's files go by their common prefix.
    const bool is_prefix = !sdk::is_present(entry) && sdk::is_present(entry + ".idx");
    const std::set<fs::path> matches = expand(is_prefix ? entry + ".bin" : entry);
    if (matches.empty()) {
      throw Refusal(has_wildcard(entry) ? "no file matches " + entry
                                        : entry + " does not exist, or cannot be reached");
    }
    const size_t before = files.size();
    std::ranges::remove_copy_if(trees_of(matches), std::back_inserter(files), is_folder);
    if (files.size() == before) {
      throw Refusal("there are no files in " + entry);
    }
  }
  return files;
}

std::string label_of(const fs::path& entry) {
  constexpr size_t longest = 64;
  std::string label;
  for (const char letter : entry.stem().string()) {
    const auto code = static_cast<unsigned char>(letter);
    const bool continues_character = (code & 0xC0U) == 0x80;
    if (label.size() >= longest && !continues_character) {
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
