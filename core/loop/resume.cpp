#include "loop/resume.h"

#include <algorithm>
#include <array>
#include <format>
#include <string_view>
#include <utility>

#include <trainer/api/log.h>

#include "loop/same_everywhere.h"

namespace trainer {
namespace {

/// These leave the mathematics alone, and change how it is rounded.
constexpr std::array<std::string_view, 11> rounding_keys{
    "backend.name",    "run.threads",   "run.deterministic",   "data.micro_batch_size",
    "precision.dtype", "mesh.data",     "mesh.fsdp",           "mesh.tensor",
    "mesh.context",    "mesh.pipeline", "mesh.balance_context"};

struct Change {
  std::string text;
  OnResume rule;
};

Change change_of(const OptionChange& option) {
  const auto shown = [](const Value& value) { return value.empty() ? "unset" : value.to_toml(); };
  std::string text =
      std::format("{} was {} and is now {}", option.key, shown(option.before), shown(option.after));
  if (std::ranges::find(rounding_keys, option.key) != rounding_keys.end()) {
    text += ", so results will be close, not identical";
  }
  return {text, option.rule};
}

/// The changes whose rule is one of `rules`, a line for each.
std::string lines_of(const std::vector<Change>& changes, std::initializer_list<OnResume> rules) {
  std::string lines;
  for (const Change& change : changes) {
    if (std::ranges::find(rules, change.rule) != rules.end()) {
      lines += "  " + change.text + '\n';
    }
  }
  return lines;
}

std::string describe_steps(const std::vector<StoredCheckpoint>& checkpoints) {
  std::string steps;
  for (const StoredCheckpoint& stored : checkpoints) {
    steps += std::format("{}step {}", steps.empty() ? "" : ", ", stored.step);
  }
  return steps.empty() ? "none" : steps;
}

}  // namespace

ResumePoint::ResumePoint(const Checkpointer* checkpointer, std::filesystem::path run_dir,
                         World& world)
    : checkpointer_(checkpointer), world_(&world), run_dir_(std::move(run_dir)) {
  if (checkpointer_ != nullptr) {
    remaining_ = checkpointer_->list(run_dir_);
  }
  require_same_files(world, "checkpoints", describe_steps(remaining_));
  if (!remaining_.empty()) {
    open_newest();
  }
}

std::optional<StoredCheckpoint> ResumePoint::stored() const {
  return saved_ ? std::optional(remaining_.back()) : std::nullopt;
}

bool ResumePoint::try_reading(const std::function<void()>& read) {
  if (read_or_discard(read)) {
    return true;
  }
  open_newest();
  return false;
}

bool ResumePoint::read_or_discard(const std::function<void()>& read) {
  std::string damage;
  try {
    read();
  } catch (const Damage& found) {
    damage = world_->workers() == 1 ? found.what()
                                    : std::format("rank {}: {}", world_->rank(), found.what());
  }
  for (const std::string& found : world_->exchange("damage", damage)) {
    if (!found.empty()) {
      discard_newest(found);
      return false;
    }
  }
  return true;
}

void ResumePoint::discard_newest(const std::string& damage) {
  const std::string reason = std::format("step {}: {}", remaining_.back().step, damage);
  reasons_ += "  " + reason + '\n';
  saved_.reset();
  remaining_.pop_back();
  if (remaining_.empty()) {
    throw Refusal(std::format(
        "every checkpoint of the run in {} is damaged:\n{}Restore one from a backup, or start "
        "again in another run.dir",
        run_dir_.string(), reasons_));
  }
  log::warning("passing over the damaged checkpoint of " + reason);
}

void ResumePoint::open_newest() {
  while (!saved_) {
    const std::filesystem::path path = remaining_.back().path;
    read_or_discard([&] {
      auto reader = checkpointer_->open(path);
      if (!reader) {
        throw Damage(std::format("{} is no longer recognised as a checkpoint", path.string()));
      }
      saved_.emplace(std::move(reader), path);
    });
  }
  require_same_files(*world_, "checkpoints", "those of the run " + saved_->record().id);
}

std::vector<std::string> check_changes(const SavedRun& saved, Configuration& configuration,
                                       const std::string& data_fingerprint) {
  using enum OnResume;
  std::vector<Change> changes;
  for (const OptionChange& option : configuration.changes_since(saved.settings())) {
    changes.push_back(change_of(option));
  }
  if (data_fingerprint != saved.record().data_fingerprint) {
    changes.push_back({"the training data has changed", guarded});
  }

  const Options& run = configuration.core("run");
  const int64_t step = saved.record().progress.step;
  const auto refusal = [&](std::string_view state, const std::string& lines,
                           std::string_view other_remedy) {
    return Refusal(
        std::format("the run in {} is at step {}, {}:\n{}To start again, choose another run.dir or "
                    "delete that folder. To go on, {}",
                    run.string("dir"), step, state, lines, other_remedy));
  };
  const std::string unaccepted = run.boolean("accept_changes") ? "" : lines_of(changes, {guarded});
  if (const std::string lines = lines_of(changes, {fixed}); !lines.empty()) {
    throw refusal("and cannot go on with these changes", lines, "undo them");
  }
  if (const std::string lines = lines_of(changes, {applies, guarded});
      !lines.empty() && step >= run.integer("steps")) {
    throw refusal(
        "with nothing left to train, so these changes would have no effect", lines,
        unaccepted.empty() ? "raise run.steps" : "raise run.steps and set run.accept_changes=true");
  }
  if (!unaccepted.empty()) {
    throw refusal("and these changes would make it another run", unaccepted,
                  "set run.accept_changes=true");
  }

  std::vector<std::string> texts(changes.size());
  std::ranges::transform(changes, texts.begin(), &Change::text);
  return texts;
}

}  // namespace trainer
