#include <algorithm>
#include <format>
#include <limits>
#include <thread>

#include <trainer/api/checkpointer.h>
#include <trainer/api/error.h>
#include <trainer/api/replicated.h>
#include <trainer/sdk/io/faulty_disk.h>
#include <trainer/sdk/io/file.h>

#include "kit/checks.h"
#include "kit/sample_state.h"
#include "world/world.h"

namespace trainer::kit {
namespace {

namespace fs = std::filesystem;

/// Drives a checkpointer as the loop does, from the newest checkpoint in the folder.
class SavingRun {
 public:
  SavingRun(const Subject& subject, fs::path folder, bool has_every_type = false)
      : checkpointer_(subject), folder_(std::move(folder)), has_every_type_(has_every_type) {
    subject.skip_if_exporter();
    sdk::create_folders(folder_);
    const std::vector<StoredCheckpoint> stored = checkpointer_->list(folder_, SampleState::run_id);
    const size_t bytes = SampleState(0, has_every_type).bytes();
    checkpointer_->claim({.run_dir = folder_,
                          .run_id = SampleState::run_id,
                          .state_bytes = bytes,
                          .coordinator = &solo_world(),
                          .total_state_bytes = bytes,
                          .evaluates = true});
    checkpointer_->start(stored.empty() ? std::nullopt : std::optional(stored.back()));
    if (const auto* replicated = checkpointer_->as<Replicated>()) {
      replicator_ =
          std::jthread([&subject, briefing = replicated->briefing()](const std::stop_token& stop) {
            const Instance<Checkpointer> own(subject);
            while (!stop.stop_requested()) {
              own->as<Replicated>()->back_up(briefing.backups);
              std::this_thread::sleep_for(std::chrono::milliseconds(1));
            }
          });
    }
  }

  /// Gives the outcome in the persistent tier.
  SaveOutcome try_save(SampleState& state) {
    const int64_t step = state.tree.scalars.at({"step"}).integer();
    const TierSet tiers = checkpointer_->due({.step = step, .requested = true});
    checkpointer_->save({.state = &state.tree, .step = step, .tiers = tiers});
    checkpointer_->wait_copied();
    state.fill(0);  // The next update would overwrite the state too.
    checkpointer_->wait_durable();
    for (const SaveOutcome& outcome : checkpointer_->take_outcomes()) {
      if (outcome.checkpoint.tier == persistent_tier) {
        return outcome;
      }
    }
    throw Error("a save that was requested has no outcome in the persistent tier");
  }

  SaveOutcome try_save(int64_t step) {
    SampleState state(step, has_every_type_);
    return try_save(state);
  }

  fs::path save(int64_t step) {
    const SaveOutcome outcome = try_save(step);
    require(outcome.failure.empty(), outcome.failure);
    return outcome.checkpoint.path;
  }

  Checkpointer& checkpointer() const { return *checkpointer_; }

 private:
  Instance<Checkpointer> checkpointer_;
  fs::path folder_;
  bool has_every_type_;
  std::jthread replicator_;
};

/// Returns the newest step of the folder's persistent checkpoints, which must all be whole, or 0.
int64_t newest_whole_step(const Subject& subject, const fs::path& folder,
                          bool has_every_type = false) {
  const Instance<Checkpointer> checkpointer(subject);
  int64_t newest = 0;
  for (const StoredCheckpoint& stored : checkpointer->list(folder, "")) {
    if (stored.tier != persistent_tier) {
      continue;
    }
    const auto reader = checkpointer->open(stored.path);
    require(reader != nullptr, std::format("it lists step {}, and cannot open it", stored.step));
    const std::string difference =
        SampleState(stored.step, has_every_type).difference_from(*reader);
    require(difference.empty(), difference);
    newest = stored.step;
  }
  return newest;
}

void check_round_trip(const Subject& subject) {
  const fs::path folder = subject.scratch / "types";
  SavingRun(subject, folder, true).save(1);
  require(newest_whole_step(subject, folder, true) == 1, "it does not list what it has saved");
}

void check_strangers(const Subject& subject) {
  const fs::path folder = subject.scratch / "strangers";
  sdk::create_folders(folder / "empty");
  sdk::write_file(folder / "notes.txt", "no checkpoint");
  const Instance<Checkpointer> checkpointer(subject);
  for (const fs::path& path : sdk::list_folder(folder)) {
    require(checkpointer->open(path) == nullptr, "it opens what is no checkpoint");
  }
}

void check_non_finite(const Subject& subject) {
  const fs::path folder = subject.scratch / "non-finite";
  SavingRun run(subject, folder);
  SampleState state(1, false);
  state.fill('\xff');
  require(!run.try_save(state).failure.empty() && newest_whole_step(subject, folder) == 0,
          "it commits a state that is all NaN");
}

std::vector<fs::path> files_of(const fs::path& checkpoint) {
  if (!is_directory(checkpoint)) {
    return {checkpoint};
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(checkpoint)) {
    if (entry.is_regular_file() && entry.file_size() > 0) {
      files.push_back(entry.path());
    }
  }
  return files;
}

/// Damage to bytes that nobody reads is harmless, so only a changed state fails.
void check_damage(const Subject& subject) {
  constexpr size_t places = 40;
  SavingRun run(subject, subject.scratch / "damage");
  const fs::path checkpoint = run.save(1);
  const bool has_checksums = run.checkpointer().open(checkpoint)->facts().has_checksums;
  for (const fs::path& file : files_of(checkpoint)) {
    const std::string sound = sdk::read_file(file, std::numeric_limits<size_t>::max());
    const auto try_with = [&](const std::string& bytes, std::string_view harm) {
      doing(std::format("{} with {}", file.filename().string(), harm));
      fs::remove(file);
      sdk::File::create(file).append(bytes);
      try {
        const auto reader = run.checkpointer().open(checkpoint);
        const std::string difference = reader ? SampleState(1, false).difference_from(*reader) : "";
        require(difference.empty(), difference + ", and it throws no Damage");
      } catch (const Damage&) {
        return;
      }
    };
    try_with(sound.substr(0, sound.size() / 2), "its second half cut off");
    for (size_t place = 0; has_checksums && place < sound.size();
         place += (sound.size() / places) + 1) {
      std::string bytes = sound;
      bytes[place] ^= 1;
      try_with(bytes, std::format("a bit of byte {} changed", place));
    }
    try_with(sound, "no harm");
  }
  if (!has_checksums) {
    throw Skip("it has no checksums, so its files were only cut short");
  }
}

constexpr const char* unseen_calls = "it does not write through <trainer/sdk/io/file.h>";

void check_failing_calls(const Subject& subject) {
  if (Instance<Checkpointer>(subject)->as<Replicated>() != nullptr) {
    throw Skip("a replicator makes the calls, in no fixed order with the worker's");
  }
  const fs::path folder = subject.scratch / "faults";
  for (int64_t call = 0;; ++call) {
    doing(std::format("when a save's calls of the disk fail from number {} on", call + 1));
    fs::remove_all(folder);
    fs::create_directory(folder);
    sdk::FaultyDisk disk(folder);
    std::optional<SavingRun> run(std::in_place, subject, folder);
    run->save(1);
    const int64_t first = disk.calls() + call;
    disk.fail_calls(first, std::numeric_limits<int32_t>::max(), EROFS);
    const bool succeeded = run->try_save(2).failure.empty();
    if (disk.calls() <= first && call == 0) {
      throw Skip(unseen_calls);
    }
    if (disk.calls() <= first) {
      return;
    }
    run.reset();
    disk.fail_calls(0, 0);
    require(newest_whole_step(subject, folder) >= (succeeded ? 2 : 1), "a checkpoint is lost");
    SavingRun(subject, folder).save(3);
  }
}

void check_power_cuts(const Subject& subject) {
  const fs::path folder = subject.scratch / "power";
  fs::create_directory(folder);
  sdk::FaultyDisk disk(folder);
  SavingRun run(subject, folder);
  run.save(1);
  std::vector<fs::path> copies;
  const auto cut_power = [&](bool has_latest_names) {
    copies.push_back(subject.scratch / std::format("cut-{}", copies.size()));
    disk.copy_survivors(copies.back(), [=] { return has_latest_names; });
  };
  disk.around_each_sync([&] {
    cut_power(false);
    cut_power(true);
  });
  const int64_t calls = disk.calls();
  run.save(2);
  if (disk.calls() == calls) {
    throw Skip(unseen_calls);
  }
  cut_power(false);
  for (const fs::path& copy : copies) {
    const bool is_last = copy == copies.back();
    doing(is_last ? "with a power cut after a save" : "with a power cut during a save");
    require(newest_whole_step(subject, copy) >= (is_last ? 2 : 1), "a checkpoint is lost");
  }
}

}  // namespace

Checks checkpointer_checks() {
  return {{"reads back every type", check_round_trip},
          {"skips other files", check_strangers},
          {"commits nothing non-finite", check_non_finite},
          {"notices damage", check_damage},
          {"survives a failure at each call", check_failing_calls},
          {"survives a power cut at each sync", check_power_cuts}};
}

}  // namespace trainer::kit
