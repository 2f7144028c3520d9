// Constant arrays are stored once, and no checkpoint is ever there without them.
#include <format>
#include <limits>

#include <trainer/sdk/io/faulty_disk.h>
#include <trainer/sdk/io/file.h>

#include "storage_testing.h"
#include "under_test.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// A run with one trained and one frozen array, on a disk that can fail.
class TunedRun {
 public:
  explicit TunedRun(TierSet tiers) : tiers_(tiers) {
    fs::create_directory(root);
    disk.emplace(root);
    state_.add(ToyRun::weight, DType::float32, {length()}, ToyRun::weight_at(1));
    state_.add(frozen_, DType::float32, {length()}, ToyRun::weight_at(2));
    state_.tree.arrays.back().is_constant = true;
    restart();
  }

  void restart() {
    const size_t bytes = ToyRun::weight_at(0).size();
    checkpointer_.emplace(under_test().with_local_tier,
                          std::format("keep = 1\nlocal_dir = '{}'", (root / "ram").string()));
    const std::vector<StoredCheckpoint> found = list();
    (*checkpointer_)
        ->claim({.run_dir = root / "run",
                 .run_id = "this-run",
                 .state_bytes = 2 * bytes,
                 .total_state_bytes = 2 * bytes,
                 .constant_bytes = bytes,
                 .total_constant_bytes = bytes});
    (*checkpointer_)->start(found.empty() ? std::nullopt : std::optional(found.back()));
  }

  std::string failure_of_save(int64_t step) {
    state_.tree.scalars[{"step"}] = step;
    (*checkpointer_)->save({.state = &state_.tree, .step = step, .tiers = tiers_});
    (*checkpointer_)->wait_durable();
    return (*checkpointer_)->take_outcomes().at(0).failure;
  }

  std::vector<StoredCheckpoint> list() const {
    return (*checkpointer_)->list(root / "run", "this-run");
  }

  void check_whole(const std::vector<StoredCheckpoint>& checkpoints) const {
    for (const StoredCheckpoint& stored : checkpoints) {
      CHECK(under_test().format->open(stored.path)->arrays().size() == 1);
      const auto reader = (*checkpointer_)->open(stored.path);
      CHECK((read_array(*reader, ToyRun::weight) == ToyRun::weight_at(1)));
      CHECK((read_array(*reader, frozen_) == ToyRun::weight_at(2)));
    }
  }

  ScratchFolder scratch;
  fs::path root = scratch.path() / "disk";
  fs::path bases = root / "run/checkpoints/frozen";
  CapturedLog log;
  std::optional<sdk::FaultyDisk> disk;

 private:
  static int64_t length() { return std::ssize(ToyRun::weight_at(0)) / 4; }

  TierSet tiers_;
  StatePath frozen_{"model", "frozen"};
  OwnedState state_;
  std::optional<Loaded<Checkpointer>> checkpointer_;
};

TEST_CASE("a kill at any call of the first save leaves no checkpoint without its frozen base") {
  for (const TierSet tiers : {1, 2}) {
    int failures = 0;
    for (int64_t call = 0;; ++call) {
      INFO("tiers ", tiers, ", call ", call);
      TunedRun run(tiers);
      const int64_t first = run.disk->calls() + call;
      run.disk->fail_calls(first, std::numeric_limits<int32_t>::max(), EROFS);
      failures += run.failure_of_save(1).empty() ? 0 : 1;
      if (run.disk->calls() <= first) {
        break;
      }
      run.disk->fail_calls(0, 0);
      run.check_whole(run.list());
      run.restart();
      REQUIRE(run.failure_of_save(2) == "");
      REQUIRE(run.list().size() == 1);
      run.check_whole(run.list());
      CHECK(sdk::list_folder(run.bases).size() == 1);
    }
    CHECK(failures > 10);
  }
}

TEST_CASE("a frozen base that is deleted during the run returns with the next persistent save") {
  TunedRun run(1);
  REQUIRE(run.failure_of_save(1) == "");
  sdk::remove_tree(run.bases);
  CHECK(message_of<Damage>([&] { run.check_whole(run.list()); }) == containing("is missing"));
  REQUIRE(run.failure_of_save(2) == "");
  run.check_whole(run.list());
}

}  // namespace
}  // namespace trainer::testing
