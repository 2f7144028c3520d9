// Whatever the disk does during a save, in either tier, the old or the new checkpoint is whole.
#include <format>
#include <limits>

#include <trainer/sdk/io/faulty_disk.h>
#include <trainer/sdk/io/file.h>

#include "dice.h"
#include "storage_testing.h"
#include "under_test.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<int64_t>;

/// A run that keeps one checkpoint, and has saved step 1.
class Scene {
 public:
  Scene(std::string toml, bool is_local) : toml_(std::move(toml)), is_local_(is_local) {
    fs::create_directory(root);
    disk.emplace(root);
    restart(std::nullopt);
    folder_ = run->save_at(1).checkpoint.path.parent_path();
  }

  void restart(std::optional<int64_t> step) {
    run.reset();
    checkpointer_.emplace(
        under_test().with_local_tier,
        std::format("{}keep = 1\nlocal_dir = '{}'", toml_, (root / "ram").string()));
    run.emplace(**checkpointer_, root / "run", step).tiers = is_local_ ? 2 : 1;
  }

  /// The tier's steps on this disk or a copy of it, each of which must be whole.
  Steps whole_steps(const fs::path& disk_root) const {
    const Loaded<Checkpointer> reader(
        under_test().with_local_tier,
        std::format("dir = '{}'", (disk_root / fs::relative(folder_, root)).string()));
    Steps steps;
    for (const StoredCheckpoint& stored : reader->list(disk_root, "")) {
      const auto opened = reader->open(stored.path);
      REQUIRE(opened->scalars().at({"step"}) == Value(stored.step));
      REQUIRE((read_array(*opened, ToyRun::weight) == ToyRun::weight_at(stored.step)));
      steps.push_back(stored.step);
    }
    REQUIRE(log.take() == "");
    return steps;
  }

  /// After a failure the run starts again, and leaves no trace of it.
  void check_recovers(const SaveOutcome& outcome) {
    log.take();
    const Steps steps = whole_steps(root);
    REQUIRE_FALSE(steps.empty());
    if (outcome.failure.empty()) {
      CHECK(steps.back() == 2);
    } else {
      CHECK(steps.front() == 1);
      CHECK(outcome.is_tolerable == is_local_);
      CHECK(text(outcome.failure) == containing(folder_));
    }
    restart(steps.back());
    CHECK(run->save_at(3).failure == "");
    CHECK(steps_in(folder_) == "3");
  }

  ScratchFolder scratch;
  fs::path root = scratch.path() / "disk";
  mutable CapturedLog log;
  std::optional<sdk::FaultyDisk> disk;

 private:
  std::string toml_;
  bool is_local_;
  fs::path folder_;
  std::optional<Loaded<Checkpointer>> checkpointer_;

 public:
  /// Last, since it waits for the checkpointer.
  std::optional<ToyRun> run;
};

void for_each_tier_and_way(const std::function<void(const std::string&, bool)>& test) {
  for (const std::string& toml : under_test().ways_of_writing) {
    for (const bool is_local : {false, true}) {
      INFO(toml, is_local ? "local" : "persistent");
      test(toml, is_local);
    }
  }
}

TEST_CASE("C1 C7 a fault at any call of a save leaves the old or the new checkpoint whole") {
  int64_t failing = 1;
  SUBCASE("that call alone") {}
  SUBCASE("all calls from it on, as at a kill") {
    failing = std::numeric_limits<int32_t>::max();
  }
  for_each_tier_and_way([&](const std::string& toml, bool is_local) {
    int failures = 0;
    for (int64_t call = 0;; ++call) {
      CAPTURE(call);
      Scene scene(toml, is_local);
      const int64_t first = scene.disk->calls() + call;
      scene.disk->fail_calls(first, failing, EROFS);  // Which no pause and retry could cure.
      const SaveOutcome outcome = scene.run->save_at(2);
      if (scene.disk->calls() <= first) {
        break;
      }
      scene.disk->fail_calls(0, 0);
      failures += outcome.failure.empty() ? 0 : 1;
      scene.check_recovers(outcome);
    }
    CHECK(failures > 5);
  });
}

TEST_CASE("C1 K2 a power cut at any sync leaves the old or the new checkpoint whole") {
  for_each_tier_and_way([](const std::string& toml, bool is_local) {
    Scene scene(toml, is_local);
    Dice dice(37);
    std::vector<fs::path> copies;
    const auto cut_power = [&](const std::function<bool()>& has_latest_names) {
      copies.push_back(scene.scratch.path() / std::to_string(copies.size()));
      scene.disk->copy_survivors(copies.back(), has_latest_names);
      return copies.back();
    };
    scene.disk->around_each_sync([&] {
      cut_power([] { return false; });
      cut_power([] { return true; });
      cut_power([&] { return dice.below(2) == 0; });
    });
    REQUIRE(scene.run->save_at(2).failure == "");
    CHECK(copies.size() > 12);
    for (const fs::path& copy : copies) {
      CAPTURE(copy);
      CHECK_FALSE(scene.whole_steps(copy).empty());
    }
    CHECK(scene.whole_steps(cut_power([] { return false; })) == Steps{2});
  });
}

TEST_CASE("C8 C14 a disk that fills during a save keeps the old checkpoint, and loses the part") {
  for (const bool is_local : {false, true}) {
    Scene scene(under_test().ways_of_writing.front(), is_local);
    const size_t used = sdk::size_of_tree(scene.root);
    scene.disk->set_capacity(used + (used / 2));
    const SaveOutcome outcome = scene.run->save_at(2);
    CHECK(text(outcome.failure) == containing("No space left on device; free some space"));
    CHECK(sdk::size_of_tree(scene.root) == used);
    scene.disk->set_capacity(3 * used);
    scene.check_recovers(outcome);
  }
}

}  // namespace
}  // namespace trainer::testing
