#include "loader/catalog.h"

#include <algorithm>
#include <cstdlib>
#include <format>
#include <system_error>
#include <tuple>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/spelling.h>

#include "loader/plugin_library.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr const char* path_variable = "TRAINER_PLUGIN_PATH";

std::string cannot_load(const fs::path& file, std::string_view reason) {
  return std::format("cannot load the plugin {}: {}", file.string(), reason);
}

/// Empty unless any user of the machine could replace what is at `path`.
std::string find_exposure(const fs::path& path) {
  std::error_code error;
  const fs::perms permissions = fs::status(path, error).permissions();
  if (error || (permissions & fs::perms::others_write) == fs::perms::none) {
    return "";
  }
  return std::format("anyone may write to {}; use another place, or `chmod o-w` it", path.string());
}

std::vector<fs::path> folders_from_environment() {
  const char* value = std::getenv(path_variable);
  std::vector<fs::path> folders;
  for (const std::string& entry : sdk::split(value == nullptr ? "" : value, ':')) {
    if (entry.starts_with('/')) {
      folders.emplace_back(entry);
    } else if (!entry.empty()) {
      log::warning(
          std::format("{}: ignoring \"{}\", which is not an absolute path", path_variable, entry));
    }
  }
  return folders;
}

}  // namespace

const Catalog::Plugin& Catalog::add_file(const fs::path& found) {
  std::error_code error;
  const fs::path file = fs::canonical(found, error);
  if (error) {
    throw Refusal(error.message());
  }
  if (const auto known = plugins_.find(file); known != plugins_.end()) {
    return known->second;
  }
  PluginStamp stamp = read_stamp(file);
  for (const fs::path& place : {file, file.parent_path(), found.parent_path()}) {
    if (stamp.incompatibility.empty()) {
      stamp.incompatibility = find_exposure(place);
    }
  }
  for (const ComponentName& component : stamp.components) {
    listings_.push_back(
        {component.kind, component.name, file, stamp.incompatibility, stamp.version});
  }
  return plugins_[file] = {std::move(stamp)};
}

void Catalog::add_folder(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".so") {
      files.push_back(entry.path());
    }
  }
  places_.push_back(folder.string() + (error ? " (" + error.message() + ")" : ""));
  std::ranges::sort(files);
  for (const fs::path& file : files) {
    try {
      add_file(file);
    } catch (const Refusal& refusal) {
      passed_over_.push_back(std::format("{}: {}", file.string(), refusal.what()));
    }
  }
}

void Catalog::add_named(const fs::path& named) {
  std::error_code error;
  const fs::path path = fs::absolute(named, error);
  std::string problem;
  if (fs::is_directory(path, error)) {
    problem = find_exposure(path);
    add_folder(path);
  } else {
    places_.push_back(path.string());
    try {
      problem = add_file(path).stamp.incompatibility;
    } catch (const Refusal& refusal) {
      problem = refusal.what();
    }
  }
  if (!problem.empty()) {
    throw Refusal(cannot_load(path, problem));
  }
}

void Catalog::refuse_missing(Kind kind, const std::string& name) const {
  if (const auto known = defaults_.if_missing.find(ComponentName{kind, name}.describe());
      known != defaults_.if_missing.end()) {
    throw Refusal(known->second);
  }
  std::vector<std::string> names;
  for (const ComponentListing& listing : listings_) {
    if (listing.kind == kind && (names.empty() || names.back() != listing.name)) {
      names.push_back(listing.name);
    }
  }
  std::string message = std::format("no plugin provides the {} \"{}\"", name_of(kind), name);
  if (!names.empty()) {
    message += std::format("; the nearest is \"{}\" (available: {})", sdk::nearest(name, names),
                           sdk::join(names, ", "));
  }
  message += std::format(". Searched {}; add a place with --plugin or {}", sdk::join(places_, ", "),
                         path_variable);
  for (const std::string& file : passed_over_) {
    message += "\n  skipped " + file;
  }
  throw Refusal(message);
}

const fs::path& Catalog::provider(Kind kind, const std::string& name) const {
  const ComponentListing* chosen = nullptr;
  std::vector<std::string> obstacles;
  for (const ComponentListing& listing : listings_) {
    if (listing.kind != kind || listing.name != name) {
      continue;
    }
    if (!listing.incompatibility.empty()) {
      obstacles.push_back(cannot_load(listing.file, listing.incompatibility));
    } else if (chosen == nullptr) {
      chosen = &listing;
    } else {
      throw Refusal(std::format("both {} and {} provide the {} \"{}\"; remove or rename one",
                                chosen->file.string(), listing.file.string(), name_of(kind), name));
    }
  }
  if (chosen == nullptr && obstacles.empty()) {
    refuse_missing(kind, name);
  }
  if (chosen == nullptr) {
    throw Refusal(sdk::join(obstacles, "\n"));
  }
  std::ranges::for_each(obstacles, log::warning);
  return chosen->file;
}

Catalog::Catalog(const std::vector<fs::path>& named, const fs::path& installed,
                 DefaultComponents defaults)
    : defaults_(std::move(defaults)) {
  for (const fs::path& path : named) {
    add_named(path);
  }
  for (const fs::path& folder : folders_from_environment()) {
    add_folder(folder);
  }
  add_folder(installed);
  std::ranges::stable_sort(listings_, {}, [](const ComponentListing& listing) {
    return std::tie(listing.kind, listing.name);
  });
}

const ComponentFactory& Catalog::load(Kind kind, std::string_view name) {
  const std::string wanted = sdk::lower_case(name);
  const fs::path& file = provider(kind, wanted);
  Plugin& plugin = plugins_.at(file);
  if (!plugin.factories) {
    try {
      plugin.factories = load_plugin(file, plugin.stamp);
    } catch (const Refusal& refusal) {
      throw Refusal(cannot_load(file, refusal.what()));
    }
    log::debug("loaded " + file.string());
  }
  return *std::ranges::find_if(*plugin.factories, [&](const ComponentFactory& factory) {
    return factory.kind == kind && factory.name == wanted;
  });
}

}  // namespace trainer
