#include "loop/checkpoint_finder.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>

#include "config/assignment.h"
#include "loader/spelling.h"
#include "loop/run_folder.h"
#include "loop/setting_filter.h"

namespace trainer {

namespace fs = std::filesystem;

namespace {

/// `[checkpoint]` alone: a whole Configuration would load a backend, a model and all the rest.
std::unique_ptr<Section> checkpoint_section(const Settings& settings, Catalog& catalog) {
  auto section = std::make_unique<Section>(
      *std::ranges::find(core_sections(), Kind::checkpointer, &CoreSection::kind));
  const auto name =
      std::ranges::find(settings.rbegin(), settings.rend(), "checkpoint.name", &Setting::key);
  section->choose(name == settings.rend() ? nullptr : &*name, catalog);
  for (const Setting& setting : settings) {
    const std::string key = setting.key.substr(section->name().size() + 1);
    Options* owner = section->owner(key);
    if (owner == nullptr) {
      throw Refusal(std::format(
          "{} ({}): unknown option for the checkpointer \"{}\"; did you mean checkpoint.{}?",
          setting.key, setting.origin, section->choice(), nearest(key, section->keys())));
    }
    if (key != "name") {
      assign(*owner, key, setting);
    }
  }
  return section;
}

}  // namespace

CheckpointFinder::CheckpointFinder(Catalog& catalog, const Settings& overrides)
    : catalog_(&catalog), overrides_(settings_under(overrides, {"checkpoint."})) {}

const Checkpointer* CheckpointFinder::create(Settings settings) {
  settings.insert(settings.end(), overrides_.begin(), overrides_.end());
  Format& format = formats_.emplace_back(checkpoint_section(settings, *catalog_));
  if (const auto chosen = format.options->component(); chosen.factory != nullptr) {
    format.checkpointer = chosen.create<Checkpointer>();
  }
  return format.checkpointer.get();
}

const std::vector<const Checkpointer*>& CheckpointFinder::candidates() {
  if (candidates_.empty()) {
    for (const ComponentListing& listing : catalog_->listings()) {
      if (listing.kind == Kind::checkpointer && listing.incompatibility.empty()) {
        candidates_.push_back(create({parse_override("checkpoint.name", listing.name)}));
      }
    }
    std::erase(candidates_, nullptr);
  }
  return candidates_;
}

std::vector<StoredCheckpoint> CheckpointFinder::list(const fs::path& run_dir) {
  if (std::error_code ignored; !is_directory(run_dir, ignored)) {
    throw Refusal(std::format("there is no run or checkpoint at {}; name the folder of one",
                              run_dir.string()));
  }
  const fs::path folder = absolute(run_dir).lexically_normal();
  // The run's own options say where it saves, which need not be inside its folder.
  if (const fs::path config = RunFolder::config_file(folder); exists(config)) {
    if (const Checkpointer* own = create(settings_under(read_settings(config), {"checkpoint."}))) {
      if (std::vector<StoredCheckpoint> found = own->list(folder); !found.empty()) {
        return found;
      }
    }
  }
  for (const Checkpointer* checkpointer : candidates()) {
    if (std::vector<StoredCheckpoint> found = checkpointer->list(folder); !found.empty()) {
      return found;
    }
  }
  return {};
}

std::unique_ptr<CheckpointReader> CheckpointFinder::open_path(const fs::path& path) {
  for (const Checkpointer* checkpointer : candidates()) {
    if (auto reader = checkpointer->open(path)) {
      return reader;
    }
  }
  return nullptr;
}

SavedRun CheckpointFinder::open(const std::string& name) {
  // A path that exists is taken as it is, even with an @ in it.
  std::error_code ignored;
  const bool is_path = fs::exists(name, ignored);
  if (auto reader = is_path ? open_path(name) : nullptr) {
    return {std::move(reader), name};
  }
  const size_t at = is_path ? std::string::npos : name.rfind('@');
  const std::string run = name.substr(0, at);
  const std::vector<StoredCheckpoint> stored = list(run);
  if (stored.empty()) {
    throw Refusal(std::format("{} is neither a checkpoint nor a run that has saved one", run));
  }

  const StoredCheckpoint* chosen = at == std::string::npos ? &stored.back() : nullptr;
  std::string steps;
  for (const StoredCheckpoint& checkpoint : stored) {
    const std::string step = std::to_string(checkpoint.step);
    steps += (steps.empty() ? "" : ", ") + step;
    if (at != std::string::npos && name.substr(at + 1) == step) {
      chosen = &checkpoint;
    }
  }
  if (chosen == nullptr) {
    throw Refusal(std::format("the run in {} has no checkpoint of step '{}'; it has {}", run,
                              name.substr(at + 1), steps));
  }
  auto reader = open_path(chosen->path);
  if (!reader) {
    throw Damage(std::format("{} is no longer recognised as a checkpoint", chosen->path.string()));
  }
  return {std::move(reader), chosen->path};
}

}  // namespace trainer
