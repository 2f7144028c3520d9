// Several workers claim, commit and fail as one.
#include <atomic>
#include <cerrno>
#include <future>
#include <limits>
#include <mutex>

#include "sharded_run.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

constexpr int workers = 3;

class BrokenMemory final : public DeviceMemory {
 public:
  bool is_host() const override { return false; }
  std::shared_ptr<std::byte> allocate_staging(size_t bytes) override {
    return host_memory().allocate_staging(bytes);
  }
  void to_host(const void*, std::span<std::byte>) override { throw std::runtime_error("no GPU"); }
  void from_host(std::span<const std::byte>, void*) override { throw std::runtime_error("no GPU"); }
};

struct WorkersFixture {
  /// New processes on the same run folder. The cuts are irregular, so that a save has every phase.
  ShardedRun& launch(std::string_view toml = "keep = 1") {
    run.reset();
    held = run.emplace(workers, scratch.path(), toml).hold_rows({"weight"}, {0, 7, 20, 30}, 8);
    return *run;
  }

  void launch_and_save_step_1() {
    launch().start();
    REQUIRE(run->failure_of_save(1) == "");
  }

  StoredCheckpoint stored(int64_t step) const { return {step, "persistent", path_of(step)}; }

  /// Hidden names too.
  void check_holds_only(int64_t step) {
    CHECK(steps_in(folder) == std::to_string(step));
    CHECK_FALSE(fs::exists(folder / ".scratch"));
    CHECK(run->is_whole(stored(step).path));
  }

  /// What `action` throws, which must be the same on all workers.
  template <class Exception>
  doctest::String failure_of_all(const std::function<void(int)>& action) {
    std::vector<std::string> messages(workers);
    run->workers.run([&](int rank) {
      try {
        action(rank);
      } catch (const Exception& error) {
        messages[rank] = error.what();
      }
    });
    CHECK(messages == std::vector(workers, messages.front()));
    return text(messages.front());
  }

  doctest::String refusal_of_claim(size_t total_state_bytes = 0) {
    return failure_of_all<Refusal>([&](int rank) { run->claim(rank, total_state_bytes); });
  }

  fs::path path_of(int64_t step) const { return folder / under_test().name_for(step); }

  ScratchFolder scratch;
  fs::path folder = scratch.path() / "checkpoints";
  CapturedLog log;
  std::optional<ShardedRun> run;
  std::vector<std::string*> held;
};

TEST_CASE_FIXTURE(WorkersFixture, "C9 rank 0's refusal is every worker's") {
  launch();
  CHECK(refusal_of_claim(size_t{1} << 60U) == containing(folder.string() + " has room for"));
  CHECK(fs::is_empty(scratch.path()));
  const Loaded<Checkpointer> other(under_test().checkpointer);
  other->claim({.run_dir = scratch.path()});
  const fs::path in_use = scratch.write(folder / ".scratch/slices.1", "");
  CHECK(refusal_of_claim() == containing("in use by process"));
  CHECK(fs::exists(in_use));
}

TEST_CASE_FIXTURE(WorkersFixture,
                  "C9 a worker that cannot see or write rank 0's folder is refused") {
  const ScratchFolder other_host;
  launch().run_dirs[2] = other_host.path();
  CHECK(refusal_of_claim() ==
        containing("rank 2: " + (other_host.path() / "checkpoints").string()));
  CHECK(fs::is_empty(other_host.path()));
  other_host.write("checkpoints/.scratch/probe-0", "a killed run's");
  CHECK(refusal_of_claim() == containing("a shared file system"));

  launch();
  const SyncHook quota([](const fs::path& path) { return path.extension() == ".1" ? EDQUOT : 0; });
  CHECK(refusal_of_claim() == containing("rank 1: cannot sync"));
  CHECK(fs::is_empty(scratch.path()));
}

TEST_CASE_FIXTURE(WorkersFixture,
                  "K3 one worker's failure is the failure of all, and leaves no trace") {
  launch_and_save_step_1();
  BrokenMemory broken;
  std::vector<StateArray>& arrays = run->states[2].tree.arrays;
  const std::vector<StateArray> sound_arrays = arrays;
  const std::string sound_elements = *held[2];
  std::string cause;
  SUBCASE("a NaN") {
    const float nan = std::numeric_limits<float>::quiet_NaN();
    std::memcpy(held[2]->data(), &nan, sizeof(nan));
    cause = "rank 2: weight holds a non-finite number";
  }
  SUBCASE("an exception") {
    arrays[0].memory = &broken;
    cause = "rank 2: no GPU";
  }
  SUBCASE("a gap") {
    arrays[0].slice = {{21, 0}, {9, 8}};
    cause = "do not tile weight [30, 8]: none saves the element [20, 0]";
  }
  SUBCASE("an overlap as large as a gap") {
    arrays[0].slice.start[0] = 19;
    cause = "ranks 1 and 2 both save the element [19, 0]";
  }
  SUBCASE("a slice past the end") {
    arrays[0].slice.start[0] = 21;
    cause = "rank 2 has [10, 8] at [21, 0]";
  }
  SUBCASE("another type") {
    arrays[0].dtype = DType::int32;
    cause = "weight is float32 [30, 8] on rank 0, but int32 [30, 8] on rank 2";
  }
  SUBCASE("an array twice") {
    arrays.push_back(arrays[0]);
    cause = "weight is twice in the state of rank 2";
  }
  SUBCASE("a duplicate of nothing") {
    run->hold_duplicate(2, {"bias"}, DType::float32, {4});
    cause = "bias [4]: none saves the element [0]";
  }
  SUBCASE("a name that the format cannot store") {
    run->states[2].add({under_test().impossible_key}, DType::uint8, {1}, "x");
    cause = "cannot store " + under_test().impossible_key;
  }
  CHECK(run->failure_of_save(2) == containing(cause));
  check_holds_only(1);

  arrays = sound_arrays;
  std::ranges::copy(sound_elements, held[2]->begin());
  CHECK(run->failure_of_save(2) == "");
  check_holds_only(2);
}

TEST_CASE_FIXTURE(WorkersFixture, "C8 one worker's full disk is tried three times by all") {
  launch_and_save_step_1();
  std::atomic<int> attempts = 0;
  const SyncHook hook([&](const fs::path& path) {
    attempts += under_test().is_data_of(1, path) ? 1 : 0;
    return under_test().is_data_of(1, path) ? ENOSPC : 0;
  });
  const doctest::String failure = run->failure_of_save(2);
  CHECK(failure == containing("rank 1: cannot sync"));
  CHECK(failure == containing("No space left on device"));
  CHECK(attempts == 3);
  check_holds_only(1);
}

TEST_CASE_FIXTURE(WorkersFixture, "C8 a passing failure in any phase is overcome") {
  launch_and_save_step_1();
  int64_t step = 1;
  for (const std::string& name : under_test().phases) {
    CAPTURE(name);
    std::atomic<bool> failed = false;
    const SyncHook hook([&](const fs::path& path) {
      return path.string().ends_with(name) && !failed.exchange(true) ? EIO : 0;
    });
    CHECK(run->failure_of_save(++step) == "");
    CHECK(log.take() == containing("trying again"));
    check_holds_only(step);
  }
}

TEST_CASE_FIXTURE(WorkersFixture, "nothing is committed while one worker's file is not durable") {
  launch_and_save_step_1();
  std::promise<void> syncing;
  std::promise<void> go_on;
  std::once_flag first;
  const SyncHook slow_disk([&](const fs::path& path) {
    if (under_test().is_data_of(2, path)) {
      std::call_once(first, [&] {
        syncing.set_value();
        go_on.get_future().wait();
      });
    }
    return 0;
  });
  auto failure = std::async(std::launch::async, [&] { return run->failure_of_save(2); });
  syncing.get_future().wait();
  CHECK(failure.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout);
  CHECK_FALSE(fs::exists(path_of(2)));
  CHECK(run->is_whole(path_of(1)));
  go_on.set_value();
  CHECK(failure.get() == "");
  check_holds_only(2);
}

TEST_CASE_FIXTURE(WorkersFixture,
                  "C1 a worker that is lost at any meeting leaves a whole checkpoint") {
  launch_and_save_step_1();
  int64_t step = 1;
  for (const int lost : {0, 2}) {
    int exchanges = 0;
    for (bool committed = false; !committed; ++exchanges) {
      INFO("rank ", lost, " after ", exchanges);
      run->workers.lose_after(lost, exchanges);
      const std::vector<SaveOutcome> outcomes = run->save(step + 1);
      CHECK(text(outcomes[1].failure) == containing("is lost"));
      committed = outcomes[0].failure.empty();
      step += committed ? 1 : 0;
      // What a kill would have left.
      scratch.write(folder / ".scratch/records.1", "half");
      launch().start(stored(step));
      check_holds_only(step);
    }
    CHECK(exchanges > 5);
  }
}

TEST_CASE_FIXTURE(WorkersFixture, "K1 going back sets a later step aside once") {
  launch("keep = 2").start();
  for (const int64_t step : {1, 2, 3}) {
    REQUIRE(run->failure_of_save(step) == "");
  }
  launch().start(stored(2));
  CHECK(steps_in(folder) == "2 3.set-aside");
}

TEST_CASE_FIXTURE(WorkersFixture, "workers that disagree on the step change nothing") {
  launch_and_save_step_1();
  CHECK(failure_of_all<Error>([&](int rank) {
          run->checkpointers[rank]->start(rank == 0 ? std::nullopt : std::optional(stored(1)));
        }) == containing("rank 0 starts afresh, but rank 1 starts from step 1"));
  CHECK(failure_of_all<Error>([&](int rank) {
          Checkpointer& checkpointer = *run->checkpointers[rank];
          checkpointer.save({.state = &run->states[rank].tree, .step = 2 + (rank / 2), .tiers = 1});
          checkpointer.wait_durable();
          const std::string failure = checkpointer.take_outcomes().at(0).failure;
          throw Error(failure.substr(failure.find("rank")));
        }) == containing("rank 0 saves step 2, but rank 2 saves step 3"));
  check_holds_only(1);
}

TEST_CASE_FIXTURE(WorkersFixture, "hosts whose clocks differ save once a period") {
  launch("every_seconds = 1000").start();
  std::vector<int64_t> saved;
  for (int64_t step = 1; step <= 8; ++step) {
    TierSet tiers = 0;
    for (int rank = 0; rank < workers; ++rank) {
      const double now = ToyRun::began + (400.0 * static_cast<double>(step)) + (5000.0 * rank);
      tiers |= run->checkpointers[rank]->due({.step = step, .now = now});
    }
    if (tiers != 0) {
      REQUIRE(run->failure_of_save(step) == "");
      saved.push_back(step);
      for (const Loaded<Checkpointer>& checkpointer : run->checkpointers) {
        CHECK(checkpointer->due({.step = step, .now = 1e9, .preempted = true}) == 0);
      }
    }
  }
  CHECK(saved == std::vector<int64_t>{3, 6});
}

}  // namespace
}  // namespace trainer::testing
