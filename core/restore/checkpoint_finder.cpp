#include "restore/checkpoint_finder.h"

#include <algorithm>
#include <format>
#include <iterator>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/storage/download_cache.h>

#include "config/setting_filter.h"
#include "restore/moved_paths.h"
#include "state/run_folder.h"
#include "state/run_log.h"

namespace trainer {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view prefix = "checkpoint.";

RunIdentity identity_of_run_in(const fs::path& folder) {
  try {
    return read_identity(folder);
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());
    return {};
  }
}

bool is_abandoned(const FoundCheckpoint& found, const StoredCheckpoint& stored,
                  const fs::path& run) {
  const StateScalars& scalars = found.stored().scalars();
  const auto branch = scalars.find({"run", "branch"});
  return branch != scalars.end() && branch->second.holds<int64_t>() &&
         identity_of_run_in(run).has_abandoned(branch->second.integer(), stored);
}

Settings stated_checkpoint_options(Settings recorded) {
  std::erase_if(recorded, [](const Setting& setting) { return setting.may_be_derived; });
  return settings_under(recorded, {std::string(prefix)});
}

/// The result is empty if the folder has no record of a run.
Settings recorded_checkpoint_options(const fs::path& run) {
  const fs::path config = RunFolder::config_file(run);
  return exists(config) ? stated_checkpoint_options(with_moved_paths(read_settings(config), run))
                        : Settings();
}

/// A stop may have saved a step before its evaluation, whose result is then only in the log.
std::optional<double> metric_of(const FoundCheckpoint& found, const std::string& metric,
                                const std::map<int64_t, double>& logged) {
  const StateScalars& scalars = found.stored().scalars();
  if (const auto own = scalars.find({"run", "evaluation", metric}); own != scalars.end()) {
    return own->second.real();
  }
  const auto late = logged.find(found.step());
  return late != logged.end() ? std::optional(late->second) : std::nullopt;
}

Settings choosing(const std::string& name) {
  return {parse_override("checkpoint.name", name)};
}

bool takes_its_defaults(Section& section) {
  try {
    section.component().create<Checkpointer>();
    return true;
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());
    return false;
  }
}

}  // namespace

std::vector<std::unique_ptr<Section>> all_checkpoint_sections(Catalog& catalog) {
  std::vector<std::unique_ptr<Section>> sections;
  for (const ComponentListing& listing : catalog.listings()) {
    try {
      if (listing.kind == Kind::checkpointer && listing.incompatibility.empty()) {
        sections.push_back(read_section("checkpoint", choosing(listing.name), catalog));
      }
    } catch (const Refusal& refusal) {
      log::debug(refusal.what());
    }
  }
  return sections;
}

CheckpointFinder::CheckpointFinder(Catalog& catalog, const Settings& overrides,
                                   const Checkpointer* preferred)
    : catalog_(&catalog),
      overrides_(settings_under(overrides, {std::string(prefix)})),
      preferred_(preferred) {
  for (const Setting& setting : settings_under(overrides, {"model."})) {
    stated_[setting.key] = setting.value;
  }
  if (!overrides_.empty()) {
    check_overrides();
  }
}

const std::vector<std::unique_ptr<Section>>& CheckpointFinder::defaults() {
  if (defaults_.empty()) {
    defaults_ = all_checkpoint_sections(*catalog_);
  }
  return defaults_;
}

void CheckpointFinder::check_overrides() {
  std::vector<std::string> keys;
  for (const auto& section : defaults()) {
    std::ranges::copy(section->keys(), std::back_inserter(keys));
  }
  for (const Setting& setting : overrides_) {
    if (const std::string key = setting.key.substr(prefix.size());
        std::ranges::count(keys, key) == 0) {
      throw Refusal(std::format("{} ({}): unknown option; did you mean checkpoint.{}?", setting.key,
                                setting.origin, sdk::nearest(key, keys)));
    }
  }
}

Checkpointer* CheckpointFinder::create(const Settings& settings) {
  Format& format = formats_.emplace_back(read_section("checkpoint", settings, *catalog_));
  format.checkpointer = format.options->component().create<Checkpointer>();
  return format.checkpointer.get();
}

std::vector<const Checkpointer*> CheckpointFinder::create_all(const Settings& more) {
  std::vector<const Checkpointer*> all;
  for (const auto& section : defaults()) {
    try {
      all.push_back(create(choosing(section->choice()) + more + overrides_));
    } catch (const Refusal&) {
      // A checkpointer that needs options of its own is asked only if the user names it.
      if (takes_its_defaults(*section) ||
          !settings_under(overrides_, {"checkpoint.name"}).empty()) {
        throw;
      }
    }
  }
  std::erase(all, nullptr);
  return all;
}

const std::vector<const Checkpointer*>& CheckpointFinder::candidates() {
  if (candidates_.empty()) {
    candidates_ = create_all({});
  }
  return candidates_;
}

Checkpointer& CheckpointFinder::named(const std::string& name, const Settings& for_others) {
  Checkpointer* checkpointer = create(overrides_ + choosing(name));
  if (checkpointer == nullptr) {
    throw Refusal("\"none\" is no format; `trainer plugins` lists the checkpointers");
  }
  for (const Setting& setting : overrides_) {
    if (setting_of(for_others, setting.key) == nullptr &&
        formats_.back().options->owner(setting.key.substr(prefix.size())) == nullptr) {
      throw Refusal(std::format("{} is no option of {}; leave it out", setting.key, name));
    }
  }
  return *checkpointer;
}

std::string CheckpointFinder::how_to_fetch(const std::string& name, const fs::path& base) {
  std::string advice;
  if (std::error_code ignored; !exists(base / name.substr(0, name.find('/')), ignored)) {
    for (const ModelHub* hub : offering<ModelHub>()) {
      const std::string sentence = hub->how_to_fetch(name);
      advice += sentence.empty() ? "" : ". " + sentence;
    }
  }
  return advice;
}

fs::path CheckpointFinder::find_on_hubs(const std::string& name, const std::string& path,
                                        bool downloads) {
  for (const ModelHub* hub : offering<ModelHub>()) {
    try {
      if (auto folder =
              downloads ? hub->fetch(name, ModelHub::Need::weights, {}) : hub->find(name)) {
        return *std::move(folder);
      }
    } catch (const Refusal& refusal) {
      if (hub->find(name)) {
        throw;
      }
      throw Refusal(
          std::format("there is no run or checkpoint at {}, and {}", path, refusal.what()));
    }
  }
  throw Refusal(std::format("there is no run or checkpoint at {}; name the path of one{}", path,
                            how_to_fetch(name)));
}

std::vector<StoredCheckpoint> CheckpointFinder::list(const fs::path& run_dir) {
  std::error_code ignored;
  if (is_regular_file(run_dir, ignored)) {
    throw Refusal(std::format("{} is a file that this command does not take; name a run's folder",
                              run_dir.string()));
  }
  const bool is_bucket = sdk::is_bucket_url(run_dir.native());
  const fs::path folder = is_bucket                        ? run_dir
                          : is_directory(run_dir, ignored) ? absolute(run_dir).lexically_normal()
                                                           : find_on_hubs(run_dir, run_dir, false);
  const std::string id = identity_of_run_in(folder).id;
  std::vector<StoredCheckpoint> found;
  const auto ask = [&](const std::vector<const Checkpointer*>& checkpointers) {
    for (const Checkpointer* checkpointer : checkpointers) {
      if (found.empty() && checkpointer != nullptr) {
        found = checkpointer->list(folder, id);
      }
    }
    return !found.empty();
  };
  // The run's own options say where it saves, which need not be inside its folder.
  const Settings recorded = recorded_checkpoint_options(folder);
  const Checkpointer* const own = recorded.empty() ? nullptr : create(recorded + overrides_);
  // Only that one can find the frozen weights of a local checkpoint in the run's bucket.
  if (const Value dir = value_in(recorded, "checkpoint.dir");
      preferred_ == nullptr && dir.holds<std::string>() && sdk::is_bucket_url(dir.string())) {
    preferred_ = own;
  }
  if (!ask({own}) && !ask(candidates()) && !is_bucket) {
    ask(create_all({{.key = "checkpoint.dir", .value = folder.string(), .origin = "its name"}}));
  }
  return found;
}

std::unique_ptr<CheckpointReader> CheckpointFinder::open_path(const fs::path& path) {
  if (auto reader = preferred_ != nullptr ? preferred_->open(path) : nullptr) {
    return reader;
  }
  for (const Checkpointer* checkpointer : candidates()) {
    if (auto reader = checkpointer->open(path)) {
      return reader;
    }
  }
  return nullptr;
}

FoundCheckpoint CheckpointFinder::open_listed(const StoredCheckpoint& stored) {
  auto reader = open_path(stored.path);
  if (!reader) {
    throw Damage(std::format("{} is no longer recognised as a checkpoint", stored.path.string()));
  }
  return {std::move(reader), stored.path, stated_};
}

// A damaged checkpoint counts as the run's, so that opening it says what is wrong.
bool CheckpointFinder::is_of_run(const StoredCheckpoint& stored, const std::string& id) {
  try {
    return id.empty() || open_listed(stored).text_at({"run", "id"}) == id;
  } catch (const Damage& damage) {
    log::debug(damage.what());
    return true;
  }
}

std::vector<StoredCheckpoint> CheckpointFinder::list_own(const fs::path& run_dir) {
  std::vector<StoredCheckpoint> stored = list(run_dir);
  const std::string id = identity_of_run_in(run_dir).id;
  std::erase_if(stored, [&](const StoredCheckpoint& one) { return !is_of_run(one, id); });
  return stored;
}

// A run may save beside the later steps of the program that it took over from.
std::vector<StoredCheckpoint> CheckpointFinder::up_to_its_own(
    const std::string& run, std::vector<StoredCheckpoint> stored) {
  const std::string id = identity_of_run_in(run).id;
  for (auto one = stored.end(); one != stored.begin();) {
    if (!is_of_run(*--one, id)) {
      one = stored.erase(one);
    } else if (one->tier == persistent_tier) {
      break;
    }
  }
  if (stored.empty()) {
    throw Refusal(std::format("the run in {} has saved no checkpoint of its own", run));
  }
  return stored;
}

FoundCheckpoint CheckpointFinder::open_newest(const std::string& run,
                                              const std::vector<StoredCheckpoint>& stored) {
  const auto persistent =
      std::ranges::find(stored.rbegin(), stored.rend(), persistent_tier, &StoredCheckpoint::tier);
  if (persistent == stored.rend()) {
    return open_listed(stored.back());
  }
  // A run that is under way would delete a local checkpoint within seconds.
  if (persistent->step < stored.back().step && !sdk::FolderLock::is_held(run)) {
    try {
      FoundCheckpoint local = open_listed(stored.back());
      if (!local.stored().facts().is_partial && !is_abandoned(local, stored.back(), run)) {
        return local;
      }
    } catch (const Damage& damage) {
      log::warning(std::format("skipping step {}: {}", stored.back().step, damage.what()));
    }
  }
  return open_listed(*persistent);
}

sdk::Retention::Best CheckpointFinder::ranking_of(const fs::path& run,
                                                  const StoredCheckpoint& newest) {
  const Settings recorded = sdk::is_bucket_url(run.native())
                                ? stated_checkpoint_options(parse_settings(
                                      open_listed(newest).text_at({"run", "config"}),
                                      "the configuration in " + newest.path.string(), {}))
                                : recorded_checkpoint_options(run);
  const auto section = read_section("checkpoint", recorded, *catalog_);
  return sdk::Retention::ranking_in(*section->component().options);
}

FoundCheckpoint CheckpointFinder::open_best(const std::string& run,
                                            const std::vector<StoredCheckpoint>& stored) {
  const sdk::Retention::Best ranking = ranking_of(run, stored.back());
  const std::map<int64_t, double> logged = evaluations_in(run, ranking.metric);
  const std::string id = identity_of_run_in(run).id;
  std::optional<FoundCheckpoint> best;
  double best_value = 0;
  std::optional<std::string> validation_set;
  for (const StoredCheckpoint& checkpoint : std::views::reverse(stored)) {
    if (checkpoint.tier != persistent_tier || !is_of_run(checkpoint, id)) {
      continue;
    }
    try {
      FoundCheckpoint found = open_listed(checkpoint);
      const std::optional<double> value = metric_of(found, ranking.metric, logged);
      const std::string its_set = found.text_at({"data", "evaluation_fingerprint"});
      if (value && its_set == validation_set.value_or(its_set) &&
          (!best || !ranking.is_as_good(best_value, *value))) {
        best_value = *value;
        best = std::move(found);
        validation_set = its_set;
      }
    } catch (const Damage& damage) {
      log::warning(std::format("skipping step {}: {}", checkpoint.step, damage.what()));
    }
  }
  if (!best) {
    throw Refusal(std::format(
        "none of the checkpoints in {} was evaluated, so none is the best; name a step instead",
        run));
  }
  const auto better = std::ranges::min_element(logged, [&](const auto& one, const auto& other) {
    return !ranking.is_as_good(other.second, one.second);
  });
  if (better != logged.end() && better->first != best->step() &&
      !ranking.is_as_good(best_value, better->second)) {
    throw Refusal(std::format(
        "the best evaluation of {0} was that of step {1} ({2} {3:.4g}), which has no checkpoint. "
        "The best that is left is {0}@{4} ({2} {5:.4g}); name that to use it",
        run, better->first, ranking.metric, better->second, best->step(), best_value));
  }
  return *std::move(best);
}

FoundCheckpoint CheckpointFinder::open_url(const std::string& name) try {
  const size_t at = name.rfind('@');
  const std::string ending = at == std::string::npos ? "" : name.substr(at + 1);
  const bool names_step =
      !ending.empty() && (sdk::lower_case(ending) == "best" ||
                          ending.find_first_not_of("0123456789") == std::string::npos);
  const sdk::BucketUrl url(names_step ? name.substr(0, at) : name);
  if (auto reader = !names_step && sdk::is_stored(url.text()) ? open_path(url.text()) : nullptr) {
    return {std::move(reader), url.text(), stated_};
  }
  if (!list(url.text()).empty()) {
    return open_in_run(url.text(), names_step ? std::optional(ending) : std::nullopt);
  }
  // Another program has put it there, so it may be anything that could lie on a disk.
  const fs::path copy = sdk::download(url);
  if (!sdk::is_present(copy)) {
    throw Refusal(
        std::format("there is no run or checkpoint at {}; name the URL of one", url.text()));
  }
  return open(copy.string() + (names_step ? name.substr(at) : ""));
} catch (const sdk::FileError& error) {
  throw Refusal(error.what());
}

FoundCheckpoint CheckpointFinder::open(const std::string& name) {
  if (sdk::is_bucket_url(name)) {
    return open_url(name);
  }
  // A path that exists is taken as it is, even with an @ in it.
  std::error_code ignored;
  const bool is_path = fs::exists(name, ignored);
  if (auto reader = is_path ? open_path(name) : nullptr) {
    return {std::move(reader), name, stated_};
  }
  const size_t at = is_path ? std::string::npos : name.rfind('@');
  const std::string run = name.substr(0, at);
  if (!fs::exists(run, ignored)) {
    return open(find_on_hubs(name, run, true));
  }
  FoundCheckpoint found =
      open_in_run(run, at == std::string::npos ? std::nullopt : std::optional(name.substr(at + 1)));
  found.set_run(run);
  return found;
}

FoundCheckpoint CheckpointFinder::open_config(const std::string& path) {
  for (const ModelHub* hub : offering<ModelHub>()) {
    if (auto reader = hub->open_config(path)) {
      return {std::move(reader), path, stated_};
    }
  }
  return open(path);
}

FoundCheckpoint CheckpointFinder::open_in_run(const std::string& run,
                                              const std::optional<std::string>& wanted) {
  const std::vector<StoredCheckpoint> stored = list(run);
  if (stored.empty()) {
    throw Refusal(std::format("{} is neither a checkpoint nor a run that has saved one", run));
  }
  if (!wanted) {
    return open_newest(run, up_to_its_own(run, stored));
  }
  if (sdk::lower_case(*wanted) == "best") {
    return open_best(run, stored);
  }
  std::vector<std::string> steps;
  const StoredCheckpoint* latest = nullptr;
  for (const StoredCheckpoint& checkpoint : stored) {
    if (steps.emplace_back(std::to_string(checkpoint.step)) == wanted &&
        (latest == nullptr || checkpoint.tier == persistent_tier)) {
      latest = &checkpoint;
    }
  }
  if (latest != nullptr && !is_of_run(*latest, identity_of_run_in(run).id)) {
    throw Refusal(std::format("{} was not saved by the run in {}; to use it anyway, name its path",
                              latest->path.string(), run));
  }
  if (latest != nullptr) {
    return open_listed(*latest);
  }
  steps.erase(std::ranges::unique(steps).begin(), steps.end());
  throw Refusal(std::format("the run in {} has no checkpoint of step '{}'; it has {}", run, *wanted,
                            sdk::join(steps, ", ")));
}

}  // namespace trainer
