// The plugin as the training loop sees it.
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <future>
#include <limits>

#include "samples.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;
using namespace testing;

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

struct Fixture {
  /// A new process, with these options, on the same run folder.
  ToyRun& launch(std::string_view toml = "", std::optional<int64_t> restored = std::nullopt,
                 std::string_view run_id = "this-run") {
    run.reset();
    orbax.emplace("orbax", toml);
    return run.emplace(checkpointer(), scratch.path(), restored, run_id);
  }

  Checkpointer& checkpointer() { return **orbax; }

  void save_each(std::initializer_list<int64_t> steps) {
    for (const int64_t step : steps) {
      REQUIRE(run->save_at(step).failure == "");
    }
  }

  bool is_whole(int64_t step) {
    const auto reader = checkpointer().open(folder / std::to_string(step));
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

  ScratchFolder scratch;
  fs::path folder = scratch.path() / "checkpoints";
  CapturedLog log;
  std::optional<Loaded<Checkpointer>> orbax;
  std::optional<ToyRun> run;
};

TEST_CASE_FIXTURE(Fixture, "only folders that are steps are listed, in numerical order") {
  launch("keep = 'all'");
  save_each({0, 9, 10, 100});
  for (const char* other : {"007/items/_METADATA", "-1/items/_METADATA", "5", "2024/photo.jpg",
                            "20.orbax-checkpoint-tmp/items/_METADATA"}) {
    scratch.write(folder / other, "");
  }
  CHECK(listed() == std::vector<int64_t>{0, 9, 10, 100});
}

TEST_CASE_FIXTURE(Fixture, "`dir` puts the checkpoints elsewhere") {
  const ScratchFolder elsewhere;
  launch("dir = '" + elsewhere.path().string() + "/new/folder'");
  CHECK(run->save_at(1).checkpoint.path == elsewhere.path() / "new/folder/1");
  CHECK(listed() == std::vector<int64_t>{1});
  CHECK(names_in(scratch.path()) == "");
}

TEST_CASE_FIXTURE(Fixture, "options out of range are refused") {
  for (const std::string key : {"keep", "every", "every_seconds"}) {
    CHECK(message_of<Refusal>([&] { launch(key + " = -1"); }) == containing(key));
  }
  CHECK(message_of<Refusal>([&] { launch("keep = 0"); }) == containing("at least 1"));
}

TEST_CASE_FIXTURE(Fixture, "C2 an unfinished save is cleared, and its step saved") {
  launch().save_at(10);
  scratch.write(folder / "20.orbax-checkpoint-tmp/items/ocdbt.process_0/d/data0", "half");
  scratch.write(folder / "20.orbax-checkpoint-tmp.copy/file", "the user's");
  launch("", 10);
  CHECK(names_in(folder) == "10 20.orbax-checkpoint-tmp.copy");
  scratch.write(folder / "20.orbax-checkpoint-tmp/items/stray", "");
  save_each({20});
  CHECK(names_in(folder) == "10 20 20.orbax-checkpoint-tmp.copy");
  CHECK(is_whole(20));
  CHECK_FALSE(fs::exists(folder / "20/items/stray"));
}

TEST_CASE_FIXTURE(Fixture, "C5 a background save holds its own step while training goes on") {
  launch().advance_to(10);
  {
    // The first sync is that of the new folder, before any array is written.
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
  fs::rename(folder / "10", background);
  launch("async = false").save_at(10);
  for (const char* file : {"items/ocdbt.process_0/d/data0", "items/d/index", "items/_METADATA"}) {
    CHECK((contents_of(background / file) == contents_of(folder / "10" / file)));
  }
}

TEST_CASE_FIXTURE(Fixture, "C7 a failed background save is reported, and is no checkpoint") {
  launch("keep = 1").save_at(1);
  SaveOutcome outcome;
  {
    const FileSizeLimit limit(1000);
    outcome = run->save_at(2);
  }
  CHECK(text(outcome.failure) == containing(folder / "2"));
  CHECK(text(outcome.failure) == containing("File too large; raise the limit"));
  CHECK(names_in(folder) == "1");
  CHECK(is_whole(1));
  CHECK(checkpointer().due({.step = 2, .finished = true}) != 0);
}

TEST_CASE_FIXTURE(Fixture, "C8 whichever sync fails, some checkpoint is whole at every moment") {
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
  CHECK(step > static_cast<int64_t>(files_under(folder / std::to_string(step)).size()));
}

TEST_CASE_FIXTURE(Fixture, "C9 a folder that is unwritable or too small is refused at start-up") {
  const auto refusal = [&](const fs::path& run_dir, size_t state_bytes) {
    const Loaded<Checkpointer> loaded("orbax");
    return message_of<Refusal>(
        [&] { loaded->claim({.run_dir = run_dir, .state_bytes = state_bytes}); });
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

TEST_CASE_FIXTURE(Fixture, "C11 a second claim is refused, and harms no save under way") {
  launch().advance_to(1);
  std::promise<void> go_on;
  const SyncHook slow_disk([gate = go_on.get_future().share()](const fs::path&) {
    gate.wait();
    return 0;
  });
  run->begin_save();
  const Loaded<Checkpointer> second("orbax");
  CHECK_THROWS_WITH_AS(second->claim({.run_dir = scratch.path()}),
                       containing("in use by process " + std::to_string(::getpid())), Refusal);
  go_on.set_value();
  CHECK(run->finish_save().failure == "");
  CHECK(is_whole(1));
}

TEST_CASE_FIXTURE(Fixture, "C13 a damaged later step is set aside, and written anew") {
  launch();
  save_each({20, 30});
  for (const char* file : {"items/ocdbt.process_0/d/data0", "items/manifest.ocdbt"}) {
    overwrite(folder / "30" / file, "damaged");
    launch("", 20);
    CHECK(listed() == std::vector<int64_t>{20});
    CHECK(log.take() == containing("step 30 is set aside"));
    save_each({30});
    CHECK(is_whole(30));
  }
  CHECK(names_in(folder) == "20 30 30.set-aside 30.set-aside-2");
}

TEST_CASE_FIXTURE(Fixture, "K1 after going back, the new steps are the ones that are kept") {
  launch("keep = 3");
  save_each({500, 600, 700});
  launch("keep = 3", 500);
  save_each({550});
  CHECK(listed() == std::vector<int64_t>{500, 550});
}

TEST_CASE_FIXTURE(Fixture, "K2 the latest steps are kept, whatever the times of their files") {
  launch("keep = 2");
  for (const int64_t step : {8, 9, 10, 11}) {
    save_each({step});
    const fs::path saved = folder / std::to_string(step);
    fs::last_write_time(saved, fs::last_write_time(saved) - std::chrono::hours(step));
    launch("keep = 2", step);
  }
  CHECK(names_in(folder) == "10 11");
}

TEST_CASE_FIXTURE(Fixture, "K3 non-finite state is never committed, and the healthy steps stay") {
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
    CHECK(names_in(folder) == "5 6");
    CHECK(is_whole(6));
    fs::remove_all(folder);
  }
}

TEST_CASE_FIXTURE(Fixture,
                  "what another run or program wrote is never deleted, moved or replaced") {
  launch("", std::nullopt, "another-run");
  save_each({1, 40});
  fs::copy(golden("awkward/0"), folder / "2", fs::copy_options::recursive);
  fs::copy(golden("deep_btree/3"), folder / "3", fs::copy_options::recursive);
  launch("keep = 1");
  CHECK(log.take() == containing("40 is not this run's"));
  save_each({10, 20});
  CHECK(text(run->save_at(40).failure) == containing("it exists already"));
  CHECK(names_in(folder) == "1 2 20 3 40");
  CHECK(checkpointer().open(folder / "40")->scalars().at({"run", "id"}) == Value("another-run"));
}

TEST_CASE_FIXTURE(Fixture, "C15 after a restart the timer counts from the checkpoint's commit") {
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
}  // namespace trainer::orbax
