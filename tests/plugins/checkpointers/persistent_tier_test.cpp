// The plugin as the training loop sees it.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <future>
#include <limits>

#include <trainer/sdk/io/file.h>

#include "storage_testing.h"
#include "under_test.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// While it lives, the process cannot write a file beyond this size.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit lower{.rlim_cur = bytes, .rlim_max = before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &lower);
  }
  ~FileSizeLimit() { ::setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

struct PersistentFixture {
  /// A new process, with these options, on the same run folder.
  ToyRun& launch(std::string_view toml = "", std::optional<int64_t> restored = std::nullopt,
                 std::string_view run_id = "this-run") {
    run.reset();
    loaded.emplace(under_test().checkpointer, toml);
    return run.emplace(checkpointer(), scratch.path(), restored, run_id);
  }

  Checkpointer& checkpointer() { return **loaded; }

  void save_each(std::initializer_list<int64_t> steps) {
    for (const int64_t step : steps) {
      REQUIRE(run->save_at(step).failure == "");
    }
  }

  bool is_whole(int64_t step) {
    const auto reader = checkpointer().open(path_of(step));
    return reader && reader->scalars().at({"step"}) == Value(step) &&
           read_array(*reader, ToyRun::weight) == ToyRun::weight_at(step);
  }

  std::vector<int64_t> listed() {
    std::vector<int64_t> steps;
    for (const StoredCheckpoint& stored : checkpointer().list(scratch.path(), "")) {
      steps.push_back(stored.step);
    }
    return steps;
  }

  fs::path path_of(int64_t step) const { return folder / under_test().name_for(step); }

  ScratchFolder scratch;
  fs::path folder = scratch.path() / "checkpoints";
  CapturedLog log;
  std::optional<Loaded<Checkpointer>> loaded;
  std::optional<ToyRun> run;
};

TEST_CASE_FIXTURE(PersistentFixture, "only what is a step is listed, in numerical order") {
  launch("keep = 'all'");
  save_each({0, 9, 10, 100});
  for (const std::string& other : {under_test().name_for(-1), under_test().unfinished_name_for(20),
                                   under_test().name_for(30) + ".bak"}) {
    fs::copy(path_of(9), folder / other, fs::copy_options::recursive);
  }
  scratch.write(path_of(2024) / "photo.jpg", "");
  CHECK(listed() == std::vector<int64_t>{0, 9, 10, 100});
}

TEST_CASE_FIXTURE(PersistentFixture, "`dir` puts the checkpoints elsewhere") {
  const ScratchFolder elsewhere;
  launch("dir = '" + elsewhere.path().string() + "/new/folder'");
  CHECK(run->save_at(1).checkpoint.path ==
        elsewhere.path() / "new/folder" / under_test().name_for(1));
  CHECK(listed() == std::vector<int64_t>{1});
  CHECK(names_in(scratch.path()) == "");
}

TEST_CASE_FIXTURE(PersistentFixture, "options out of range are refused") {
  for (const std::string key : {"keep", "every", "every_seconds"}) {
    CHECK(message_of<Refusal>([&] { launch(key + " = -1"); }) == containing(key));
  }
  CHECK(message_of<Refusal>([&] { launch("keep = 0"); }) == containing("at least 1"));
}

TEST_CASE_FIXTURE(PersistentFixture, "C2 an unfinished save is cleared, and its step saved") {
  launch().save_at(10);
  const fs::path unfinished = folder / under_test().unfinished_name_for(20);
  fs::copy(path_of(10), unfinished, fs::copy_options::recursive);
  scratch.write(unfinished.string() + ".copy", "the user's");
  launch("", 10);
  CHECK(steps_in(folder) == "10 20.unfinished.copy");
  scratch.write(unfinished / "stray", "");
  save_each({20});
  CHECK(steps_in(folder) == "10 20 20.unfinished.copy");
  CHECK(is_whole(20));
  CHECK_FALSE(sdk::is_present(path_of(20) / "stray"));
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "C5 a background save holds its own step while training goes on") {
  launch().advance_to(10);
  {
    std::promise<void> go_on;
    const SyncHook slow_disk([gate = go_on.get_future().share()](const fs::path&) {
      gate.wait();
      return 0;
    });
    run->begin_save();
    for (int64_t step = 11; step <= 15; ++step) {
      run->advance_to(step);
    }
    CHECK(checkpointer().take_outcomes().empty());
    CHECK(listed().empty());
    go_on.set_value();
    CHECK(run->finish_save().failure == "");
  }
  CHECK(is_whole(10));

  const fs::path background = scratch.path() / "background";
  fs::rename(path_of(10), background);
  launch("async = false").save_at(10);
  CHECK(is_whole(10));
  CHECK(
      (checkpointer().open(background)->scalars() == checkpointer().open(path_of(10))->scalars()));
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "C7 a failed background save is reported, and is no checkpoint") {
  launch("keep = 1").save_at(1);
  SaveOutcome outcome;
  {
    const FileSizeLimit limit(1000);
    outcome = run->save_at(2);
  }
  CHECK(text(outcome.failure) == containing(path_of(2)));
  CHECK(text(outcome.failure) == containing("File too large; raise the limit"));
  CHECK(steps_in(folder) == "1");
  CHECK(is_whole(1));
  CHECK(checkpointer().due({.step = 2, .finished = true}) != 0);
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "C8 whichever sync fails, some checkpoint is whole at every moment") {
  launch("keep = 1").save_at(1);
  int64_t step = 1;
  for (bool injected = true; injected;) {
    int64_t syncs_to_go = step++;
    bool always_whole = true;
    const SyncHook hook([&](const fs::path&) {
      const std::vector<int64_t> steps = listed();
      always_whole &= !steps.empty() && std::ranges::all_of(steps, [&](int64_t listed_step) {
        return is_whole(listed_step);
      });
      return --syncs_to_go == 0 ? EIO : 0;
    });
    CHECK(run->save_at(step).failure == "");
    CHECK(always_whole);
    CHECK(is_whole(step));
    injected = syncs_to_go <= 0;
  }
  CHECK(step > 4);
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "C9 a folder that is unwritable or too small is refused at start-up") {
  const auto refusal = [&](const fs::path& run_dir, size_t state_bytes) {
    const Loaded<Checkpointer> other(under_test().checkpointer);
    return message_of<Refusal>(
        [&] { other->claim({.run_dir = run_dir, .state_bytes = state_bytes}); });
  };
  CHECK(refusal(scratch.path(), size_t{1} << 60U) == containing(folder.string() + " has room for"));
  const fs::path file = scratch.write("file", "");
  CHECK(refusal(file, 100) == containing((file / "checkpoints").string() + ": Not a directory"));
  {
    const SyncHook quota([](const fs::path& path) { return fs::is_directory(path) ? 0 : EDQUOT; });
    CHECK(refusal(scratch.path(), 100) == containing("quota exceeded"));
  }
  doctest::String limited;
  {
    const FileSizeLimit limit(size_t{1} << 30U);
    limited = refusal(scratch.path(), size_t{1} << 31U);
  }
  CHECK(limited == containing("ulimit -f"));
  CHECK(names_in(scratch.path()) == "file");
}

TEST_CASE_FIXTURE(PersistentFixture, "C11 a second claim is refused, and harms no save under way") {
  launch().advance_to(1);
  std::promise<void> go_on;
  const SyncHook slow_disk([gate = go_on.get_future().share()](const fs::path&) {
    gate.wait();
    return 0;
  });
  run->begin_save();
  const Loaded<Checkpointer> second(under_test().checkpointer);
  CHECK_THROWS_WITH_AS(second->claim({.run_dir = scratch.path()}),
                       containing("in use by process " + std::to_string(::getpid())), Refusal);
  go_on.set_value();
  CHECK(run->finish_save().failure == "");
  CHECK(is_whole(1));
}

TEST_CASE_FIXTURE(PersistentFixture, "C13 a damaged later step is set aside, and written anew") {
  launch();
  save_each({20, 30});
  for (const std::string& file : under_test().vital_files) {
    overwrite(file.empty() ? path_of(30) : path_of(30) / file, "damaged");
    launch("", 20);
    CHECK(listed() == std::vector<int64_t>{20});
    CHECK(log.take() == containing("step 30 is set aside"));
    save_each({30});
    CHECK(is_whole(30));
  }
  CHECK(steps_in(folder) == "20 30 30.set-aside 30.set-aside-2");
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "K1 after going back, the new steps are the ones that are kept") {
  launch("keep = 3");
  save_each({500, 600, 700});
  launch("keep = 3", 500);
  save_each({550});
  CHECK(listed() == std::vector<int64_t>{500, 550});
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "K2 the latest steps are kept, whatever the times of their files") {
  launch("keep = 2");
  for (const int64_t step : {8, 9, 10, 11}) {
    save_each({step});
    const fs::path saved = path_of(step);
    fs::last_write_time(saved, fs::last_write_time(saved) - std::chrono::hours(step));
    launch("keep = 2", step);
  }
  CHECK(steps_in(folder) == "10 11");
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "K3 non-finite state is never committed, and the healthy steps stay") {
  for (const char* toml : {"keep = 2", "keep = 2\nasync = false"}) {
    launch(toml);
    save_each({5, 6});
    for (const int64_t step : {7, 8}) {
      run->advance_to(step);
      const float nan = std::numeric_limits<float>::quiet_NaN();
      std::memcpy(&run->elements()[400], &nan, sizeof(nan));
      run->begin_save();
      CHECK(text(run->finish_save().failure) == containing("model/weight holds a non-finite"));
    }
    CHECK(steps_in(folder) == "5 6");
    CHECK(is_whole(6));
    fs::remove_all(folder);
  }
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "what another run or program wrote is never deleted, moved or replaced") {
  launch("", std::nullopt, "another-run");
  save_each({1, 40});
  fs::copy(under_test().foreign_samples.at(0), path_of(2), fs::copy_options::recursive);
  fs::copy(under_test().foreign_samples.at(1), path_of(3), fs::copy_options::recursive);
  launch("keep = 1");
  const doctest::String warnings = log.take();
  save_each({10, 20});
  CHECK(steps_in(folder) == "1 2 20 3 40");
  const SaveOutcome clash = run->save_at(40);
  if (under_test().format->other_name_for(40, 0)) {
    CHECK(checkpointer().open(clash.checkpoint.path)->scalars().at({"run", "id"}) ==
          Value("this-run"));
    CHECK(listed() == std::vector<int64_t>{1, 2, 3, 40, 40});
    save_each({50});
    CHECK(steps_in(folder) == "1 2 3 40 50");
  } else {
    CHECK(warnings == containing("40 is not this run's"));
    CHECK(text(clash.failure) == containing("it exists already"));
    CHECK(steps_in(folder) == "1 2 20 3 40");
  }
  CHECK(checkpointer().open(path_of(40))->scalars().at({"run", "id"}) == Value("another-run"));
}

TEST_CASE_FIXTURE(PersistentFixture,
                  "C15 after a restart the timer counts from the checkpoint's commit") {
  const auto now = [] {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch())
        .count();
  };
  const double before = now();
  launch().save_at(1);
  const double after = now();
  launch("every_seconds = 3600", 1);
  CHECK(checkpointer().due({.step = 2, .now = before + 3599}) == 0);
  CHECK(checkpointer().due({.step = 2, .now = after + 3601}) != 0);
}

}  // namespace
}  // namespace trainer::testing
