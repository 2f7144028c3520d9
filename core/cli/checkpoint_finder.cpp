#include "cli/checkpoint_finder.h"

#include <format>
#include <utility>

#include <trainer/api/error.h>

#include "cli/command_line.h"
#include "loop/run_folder.h"

namespace trainer {

namespace fs = std::filesystem;

CheckpointFinder::CheckpointFinder(Catalog& catalog, const Settings& overrides)
    : catalog_(&catalog), overrides_(settings_under(overrides, {"checkpoint."})) {}

const Checkpointer* CheckpointFinder::create(Settings settings) {
  settings.insert(settings.end(), overrides_.begin(), overrides_.end());
  Format& format = formats_.emplace_back(std::make_unique<Configuration>(settings, *catalog_));
  if (const auto chosen = format.configuration->component(Kind::checkpointer);
      chosen.factory != nullptr) {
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
    throw Refusal(std::format("there is no run or checkpoint at {}", run_dir.string()));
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
    throw Refusal(std::format("{} is no checkpoint, and no run that holds one", run));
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
