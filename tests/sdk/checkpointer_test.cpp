#include <cerrno>
#include <future>
#include <set>

#include <trainer/sdk/io/file.h>

#include "toy_checkpointer.h"

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;
using namespace testing;

/// Stands for a GPU: what it holds is inverted, so only `to_host` gives the true bytes.
class InvertedMemory final : public DeviceMemory {
 public:
  bool is_host() const override { return false; }
  std::shared_ptr<std::byte> allocate_staging(size_t bytes) override {
    ++allocations;
    return host_memory().allocate_staging(bytes);
  }
  void to_host(const void* source, std::span<std::byte> destination) override {
    for (size_t index = 0; index < destination.size(); ++index) {
      destination[index] = ~static_cast<const std::byte*>(source)[index];
    }
  }
  void from_host(std::span<const std::byte> source, void* destination) override {
    to_host(source.data(), {static_cast<std::byte*>(destination), source.size()});
  }

  int allocations = 0;
};

TEST_CASE_FIXTURE(ToyCheckpointer, "saves fall on multiples of `every`, wherever the run resumed") {
  launch({{"every", 5}}).save_at(7);
  launch({{"every", 5}}, 7);
  std::vector<int64_t> steps;
  for (int64_t step = 7; step <= 20; ++step) {
    if (due({.step = step, .now = 1e9})) {
      steps.push_back(step);
    }
  }
  CHECK(steps == std::vector<int64_t>{10, 15, 20});
}

TEST_CASE_FIXTURE(ToyCheckpointer, "the first and last steps follow `initial` and `final`") {
  launch({{"every", 0}});
  CHECK_FALSE(due({.step = 0}));
  CHECK_FALSE(due({.step = 3, .now = 1e9}));
  CHECK(due({.step = 3, .finished = true}));
  launch({{"every", 0}, {"initial", true}, {"final", false}});
  CHECK(due({.step = 0}));
  run->save_at(0);
  CHECK_FALSE(due({.step = 3, .finished = true}));
  CHECK(due({.step = 3, .preempted = true}));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "a request is honoured at any step") {
  launch({{"every", 0}});
  CHECK(due({.step = 3, .requested = true}));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "continuous saves skip the steps that pass during a write") {
  std::promise<void> go_on;
  while_writing = [gate = go_on.get_future().share()](const StateTree&) { gate.wait(); };
  launch({{"continuous", true}}).advance_to(1);
  CHECK_FALSE(due({.step = 0}));
  CHECK(due({.step = 1}));
  run->begin_save();
  CHECK_FALSE(due({.step = 2}));
  go_on.set_value();
  run->finish_save();
  CHECK(due({.step = 3}));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "C15 a save that a kill cut short is made up for at once") {
  launch({{"every", 10}}).save_at(10);
  checkpointer->start(StoredCheckpoint{19, "local"});
  CHECK_FALSE(due({.step = 19}));
  checkpointer->start(StoredCheckpoint{22, "local"});
  CHECK(due({.step = 22}));
  run->save_at(22);
  CHECK_FALSE(due({.step = 23}));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "a step that is saved, or being saved, is not due again") {
  launch().advance_to(4);
  run->begin_save();
  CHECK_FALSE(due({.step = 4, .preempted = true}));
  run->finish_save();
  CHECK_FALSE(due({.step = 4, .preempted = true}));
  launch({}, 4);
  CHECK_FALSE(due({.step = 4, .finished = true}));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "where all are kept, a save comes 600 seconds after the last") {
  launch({{"keep", "all"}});
  CHECK_FALSE(due_after(599));
  CHECK(due_after(600));
  const double took = run->save_at(1).durable_seconds;
  CHECK_FALSE(due_after(600 + took + 599));
  CHECK(due_after(600 + took + 601));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "by default a cheap save comes every 30 seconds") {
  launch();
  CHECK_FALSE(due_after(100));
  CHECK_FALSE(due_after(129));
  CHECK(due_after(130));
}

TEST_CASE("a save by cost takes a hundredth of the time, and never waits over 600 seconds") {
  Options options("checkpoint");
  PersistentCheckpointer::declare_options(options);
  const SavePolicy policy = SavePolicy::from(options);
  CHECK_FALSE(policy.wants_interim(199, 2));
  CHECK(policy.wants_interim(200, 2));
  CHECK_FALSE(policy.wants_interim(600, 50));
  CHECK(policy.wants({.step = 1}, {.idle_seconds = 600}));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "frequent saves leave as old a checkpoint as rare ones would") {
  launch({{"async", false}});
  // A step takes 31 seconds, so every twentieth is one that the period of 600 seconds asks for.
  for (int64_t step = 1; step <= 95; ++step) {
    const double now = ToyRun::began + (31.0 * static_cast<double>(step));
    while_writing = [&](const StateTree&) {
      scratch.write(folder / ("s" + std::to_string(step) + ".tmp/time"), std::to_string(now));
    };
    if (step == 50) {
      launch({{"async", false}}, 49);
    }
    due({.step = step - 1, .now = now - 31});  // The loop also asks before its first step.
    if (due({.step = step, .now = now})) {
      run->save_at(step);
    }
    if (step == 4) {
      CHECK(names_in(folder) == "s2 s3 s4");
    }
  }
  CHECK(names_in(folder) == "s40 s60 s80 s95");
}

TEST_CASE_FIXTURE(ToyCheckpointer, "a save opens no checkpoint but its own and those that go") {
  launch({{"keep", 1}, {"keep_every", 2}});
  for (int64_t step = 1; step <= 41; ++step) {
    run->save_at(step);
  }
  looks = 0;
  run->save_at(42);
  CHECK(looks == 2);
  CHECK(checkpointer->list(scratch.path(), "").size() == 21);
}

TEST_CASE_FIXTURE(ToyCheckpointer, "checkpoints that somebody has deleted do not count as kept") {
  launch({{"keep", 3}});
  for (const int64_t step : {1, 2, 3}) {
    run->save_at(step);
  }
  fs::remove_all(folder / "s2");
  run->save_at(4);
  CHECK(names_in(folder) == "s1 s3 s4");
}

TEST_CASE_FIXTURE(ToyCheckpointer, "C15 the timer runs on across restarts") {
  launch({{"every_seconds", 3600}});
  CHECK_FALSE(due_after(3000));
  launch({{"every_seconds", 3600}});
  CHECK(due_after(3600));
  run->save_at(5);
  scratch.write("checkpoints/s5/time", std::to_string(ToyRun::began + 3600));
  launch({{"every_seconds", 3600}}, 5);
  CHECK_FALSE(due_after(7199));
  CHECK(due_after(7200));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "a checkpoint dated in the future does not put saves off") {
  launch().save_at(5);
  scratch.write("checkpoints/s5/time", "1e12");
  launch({}, 5);
  CHECK_FALSE(due_after(0));
  CHECK(due_after(600));
}

TEST_CASE_FIXTURE(ToyCheckpointer,
                  "a commit syncs every part, renames, syncs the name, and then deletes") {
  launch({{"keep", 1}}).save_at(1);
  std::vector<std::string> syncs;
  const SyncHook hook([&](const fs::path& path) {
    syncs.push_back(fs::relative(path, folder).string() + " among " + names_in(folder));
    return 0;
  });
  const SaveOutcome outcome = run->save_at(2);
  CHECK(syncs == std::vector<std::string>{"s2.tmp/arrays/weight among s1 s2.tmp",
                                          "s2.tmp/arrays among s1 s2.tmp",
                                          "s2.tmp/id among s1 s2.tmp", "s2.tmp among s1 s2.tmp",
                                          ". among s1 s2", ". among s1.tmp s2"});
  CHECK(names_in(folder) == "s2");
  CHECK(outcome.checkpoint.path == folder / "s2");
  CHECK(outcome.bytes == fs::file_size(folder / "s2/id") + ToyRun::weight_at(2).size());
}

TEST_CASE_FIXTURE(ToyCheckpointer,
                  "C8 a full disk is tried three times, and costs no older checkpoint") {
  launch({{"keep", 1}}).save_at(1);
  int attempts = 0;
  while_writing = [&](const StateTree&) {
    ++attempts;
    throw FileError("write", "weight", std::make_error_code(std::errc::no_space_on_device));
  };
  const doctest::String failure = text(run->save_at(2).failure);
  CHECK(failure == containing(folder / "s2"));
  CHECK(failure == containing("No space left on device"));
  CHECK(attempts == 3);
  CHECK(names_in(folder) == "s1");
  CHECK(contents_of(folder / "s1/arrays/weight") == ToyRun::weight_at(1));
}

TEST_CASE_FIXTURE(ToyCheckpointer, "a failure that is not the disk's is not tried again") {
  int attempts = 0;
  while_writing = [&](const StateTree&) {
    ++attempts;
    throw std::runtime_error("no such type");
  };
  CHECK(text(launch().save_at(1).failure) == containing("no such type"));
  CHECK(attempts == 1);
  CHECK(names_in(folder).empty());
}

TEST_CASE_FIXTURE(ToyCheckpointer, "a rename that cannot be made durable is no commit") {
  launch({{"keep", 1}}).save_at(1);
  const SyncHook hook([&](const fs::path& path) { return path == folder ? EIO : 0; });
  CHECK(text(run->save_at(2).failure) == containing("Input/output error"));
  CHECK(names_in(folder) == "s1");
}

TEST_CASE_FIXTURE(ToyCheckpointer,
                  "C6 saves at every step run one at a time, from one reused copy") {
  std::set<const void*> copies;
  while_writing = [&](const StateTree& state) { copies.insert(state.arrays.front().data); };
  launch({{"keep", "all"}});
  constexpr int steps = 20;
  for (int step = 1; step <= steps; ++step) {
    run->advance_to(step);
    run->begin_save();
  }
  checkpointer->wait_durable();
  CHECK(checkpointer->take_outcomes().size() == steps);
  CHECK(copies.size() == 1);
  CHECK_FALSE(copies.contains(run->elements().data()));
  for (int step = 1; step <= steps; ++step) {
    CHECK(contents_of(folder / ("s" + std::to_string(step)) / "arrays/weight") ==
          ToyRun::weight_at(step));
  }
}

TEST_CASE_FIXTURE(ToyCheckpointer,
                  "a blocking save copies nothing, and has its outcome on return") {
  const void* written = nullptr;
  while_writing = [&](const StateTree& state) { written = state.arrays.front().data; };
  launch({{"async", false}}).advance_to(1);
  run->begin_save();
  CHECK(checkpointer->take_outcomes().size() == 1);
  CHECK(written == run->elements().data());
}

TEST_CASE_FIXTURE(ToyCheckpointer, "arrays on a device go through its own staging memory") {
  InvertedMemory device;
  bool async = true;
  SUBCASE("in the background") {}
  SUBCASE("blocking") {
    async = false;
  }
  launch({{"async", async}}).tree().arrays.front().memory = &device;
  for (const int step : {1, 2}) {
    run->advance_to(step);
    device.from_host(bytes_of(ToyRun::weight_at(step)), run->elements().data());
    run->begin_save();
    CHECK(contents_of(run->finish_save().checkpoint.path / "arrays/weight") ==
          ToyRun::weight_at(step));
  }
  CHECK(device.allocations == 1);
}

TEST_CASE_FIXTURE(ToyCheckpointer,
                  "a part of an array is refused rather than stored as the whole") {
  launch().tree().arrays.front().shape = {1000};
  CHECK(text(run->save_at(1).failure) ==
        containing("model/weight [1000]: none saves the element [300]"));
  CHECK(names_in(folder).empty());
}

TEST_CASE_FIXTURE(ToyCheckpointer,
                  "a checkpoint that is swapped for another run's is not deleted") {
  launch({{"keep", 1}}).save_at(1);
  scratch.write("checkpoints/s1/id", "another-run");
  run->save_at(2);
  CHECK(names_in(folder) == "s1 s2");
}

TEST_CASE_FIXTURE(ToyCheckpointer,
                  "a deletion that fails is a warning, and is finished by the next run") {
  launch({{"keep", 1}}).save_at(1);
  {
    const SyncHook hook([&](const fs::path&) { return fs::exists(folder / "s1.tmp") ? EIO : 0; });
    CHECK(run->save_at(2).failure.empty());
  }
  CHECK(log.take() == containing("an old checkpoint stays"));
  launch({}, 2);
  CHECK(names_in(folder) == "s2");
}

}  // namespace
}  // namespace trainer::sdk
