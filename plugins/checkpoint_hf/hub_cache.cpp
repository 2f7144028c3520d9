#include "hub_cache.h"

#include <format>

#include <trainer/hub/snapshot.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/model_links.h>
#include <trainer/sdk/io/spelling.h>

#include "download.h"
#include "reader.h"

namespace trainer::hf {
namespace {

namespace fs = std::filesystem;

std::optional<hub::Name> model_named(std::string_view text) {
  return hub::Name::parse(hub::RepositoryType::model, text);
}

/// A slip in a path, or in RUN@STEP, is not sent to the Hub.
bool is_mistyped_path(const hub::Name& name, const fs::path& base) {
  const bool is_step = sdk::lower_case(name.revision) == "best" ||
                       name.revision.find_first_not_of("0123456789") == std::string::npos;
  const std::string owner = name.id.substr(0, name.id.find('/'));
  return !name.has_owner() || owner == "runs" || sdk::is_present(base / owner) ||
         (is_step && !hub::is_commit(name.revision));
}

/// `trainer config` prints the path of a snapshot whose weights it has not needed.
std::optional<fs::path> fetch_snapshot(const fs::path& folder, ModelHub::Need need) {
  const auto published = HubCache::published_as(folder);
  const auto name = published ? model_named(published->name) : std::nullopt;
  if (!name) {
    return std::nullopt;
  }
  hub::Snapshot snapshot({name->type, name->id, published->commit}, published->commit);
  if (snapshot.folder() != folder || is_usable(snapshot, need)) {
    return std::nullopt;
  }
  complete(snapshot, need);
  return folder;
}

}  // namespace

std::optional<fs::path> HubCache::find(std::string_view name) const {
  const std::optional<hub::Name> parsed = model_named(name);
  const auto snapshot = parsed ? hub::Snapshot::cached(*parsed) : std::nullopt;
  return snapshot ? std::optional(snapshot->folder()) : std::nullopt;
}

std::optional<fs::path> HubCache::fetch(std::string_view name, Need need,
                                        const fs::path& base) const {
  const std::optional<hub::Name> parsed = model_named(name);
  if (!parsed) {
    return fetch_snapshot(name, need);
  }
  std::optional<hub::Snapshot> snapshot = hub::Snapshot::cached(*parsed);
  if (!snapshot) {
    if (is_mistyped_path(*parsed, base)) {
      return std::nullopt;
    }
    snapshot = newest_model(*parsed);
  }
  complete(*snapshot, need);
  return snapshot->folder();
}

std::unique_ptr<CheckpointReader> HubCache::open_config(const fs::path& folder) const {
  return open_without_weights(folder);
}

bool HubCache::once_found(std::string_view name, const fs::path& folder) const {
  const std::optional<hub::Name> parsed = model_named(name);
  return parsed && folder.parent_path().parent_path().filename() == parsed->folder() &&
         (!hub::is_commit(parsed->revision) || folder.filename() == parsed->revision);
}

std::string HubCache::how_to_fetch(std::string_view name) const {
  const std::optional<hub::Name> parsed = model_named(name);
  if (!parsed || !parsed->has_owner()) {
    return "";
  }
  return std::format(
      "Nor is {} in the Hugging Face cache, {}. If it is a model on the hub, download it first: {}",
      name, sdk::hub_cache_folder().string(), parsed->download_command());
}

std::optional<HubCache::Published> HubCache::published_as(const fs::path& folder) {
  const std::string commit = folder.filename();
  if (!sdk::is_hub_snapshot(folder) || !hub::is_commit(commit)) {
    return std::nullopt;
  }
  std::string name = folder.parent_path().parent_path().filename();
  name.erase(0, name.find("--") + 2);
  if (const size_t slash = name.find("--"); slash != std::string::npos) {
    name.replace(slash, 2, "/");
  }
  return Published{name, commit};
}

}  // namespace trainer::hf
