#include "restore/found_checkpoint.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/packed_views.h>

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
  if (!translated_) {
    translated_ = sdk::with_arrays_unpacked(*stored_);
  }
  return translated_ ? *translated_ : *stored_;
}

Settings FoundCheckpoint::settings() {
  const std::string origin = "the configuration in " + path_.string();
  Settings settings = parse_settings(text_at({"run", "config"}), origin, path_);
  for (const auto& [key, value] : ours().facts().options) {
    settings.push_back({.key = key, .value = value, .origin = origin, .base = path_});
  }
  return settings;
}

std::string FoundCheckpoint::packing_of_base() {
  const Settings all = settings();
  const Value format = value_in(all, "precision.frozen_dtype");
  const bool is_packed =
      format.holds<std::string>() && packing_named(format.string()) != Packing::none;
  // Without adapters, a run of ours has trained some of those weights.
  const bool is_all_frozen = !stored_->facts().layout.empty() ||
                             std::ranges::any_of(ours().arrays(), [](const StoredArray& array) {
                               return sdk::is_adapter(array.path.back());
                             });
  return is_packed && is_all_frozen ? format.string() : "";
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
