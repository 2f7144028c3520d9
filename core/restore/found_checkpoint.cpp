#include "restore/found_checkpoint.h"

#include <format>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "restore/hub_names.h"
#include "restore/tokenizer_source.h"
#include "state/run_folder.h"
#include "state/run_state.h"

namespace trainer {

FoundCheckpoint::FoundCheckpoint(std::unique_ptr<CheckpointReader> reader,
                                 std::filesystem::path path, OptionValues stated)
    : stored_(std::move(reader)), path_(std::move(path)), stated_(std::move(stated)) {}

CheckpointReader& FoundCheckpoint::whole() const {
  if (stored_->facts().is_partial) {
    throw Refusal(std::format(
        "{} is only one host's part of the state; name a persistent checkpoint. SIGUSR1 makes a "
        "run save one",
        path_.string()));
  }
  return *stored_;
}

CheckpointReader& FoundCheckpoint::ours() {
  check_record_version(whole().scalars(), path_);
  if (!translated_) {
    translated_ = stored_->translated(stated_);
  }
  return translated_ ? *translated_ : *stored_;
}

Settings FoundCheckpoint::settings() {
  const std::string origin = "the configuration in " + path_.string();
  Settings settings = parse_settings(text_at({"run", "config"}), origin, path_);
  for (const auto& [key, value] : ours().facts().options) {
    settings.push_back({.key = key, .value = value, .origin = origin, .base = path_});
  }
  find_tokenizer(settings);
  return settings;
}

// The original may have changed since, so the run's copy is the one to trust.
// Its run is the one that was named, or a folder above it, or where the run was at the time.
void FoundCheckpoint::find_tokenizer(Settings& settings) const {
  std::vector<std::filesystem::path> runs{run_};
  for (auto folder = weakly_canonical(path_); folder.has_relative_path();) {
    runs.push_back(folder = folder.parent_path());
  }
  if (const Setting* recorded = setting_of(settings, "run.dir")) {
    runs.push_back(path_in(*recorded));
  }
  const std::string id = text_at({"run", "id"});
  for (const std::filesystem::path& run : runs) {
    try {
      if (!id.empty() && !run.empty() && read_identity(run).id == id &&
          use_tokenizer_copy(settings, run)) {
        return;
      }
    } catch (const Refusal& refusal) {
      log::debug(refusal.what());
    }
  }
}

std::string FoundCheckpoint::text_at(const StatePath& path) const {
  const auto found = stored_->scalars().find(path);
  return found != stored_->scalars().end() && found->second.holds<std::string>()
             ? found->second.string()
             : "";
}

std::string FoundCheckpoint::identify() const {
  const std::string id = text_at({"run", "id"});
  return std::format(
      "step {} of {}", step(),
      id.empty() ? std::format("{} arrays", stored_->arrays().size()) : "the run " + id);
}

}  // namespace trainer
