// The local tier, on one host and on several.
#include <cerrno>
#include <deque>
#include <format>
#include <future>
#include <limits>

#include <trainer/sdk/io/file.h>

#include "dice.h"
#include "storage_testing.h"
#include "thread_workers.h"
#include "under_test.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

constexpr TierSet persistent = 1;
constexpr TierSet local = 2;

std::string describe_listing(const std::vector<StoredCheckpoint>& checkpoints) {
  std::string text;
  for (const StoredCheckpoint& stored : checkpoints) {
    text += std::format("{}{}{}", text.empty() ? "" : " ", stored.tier.front(), stored.step);
  }
  return text;
}

struct OneHost {
  ToyRun& launch(const std::string& toml = "", std::optional<int64_t> restored = std::nullopt,
                 std::string_view run_id = "this-run") {
    run.reset();
    loaded.emplace(under_test().with_local_tier,
                   std::format("local_dir = '{}'\n{}", ram.string(), toml));
    run.emplace(**loaded, run_dir, restored, run_id).tiers = local;
    return *run;
  }

  std::string listed(const std::string& run_id = "this-run") {
    return describe_listing((*loaded)->list(run_dir, run_id));
  }

  TierSet due(const SaveMoment& moment) { return (*loaded)->due(moment); }

  ScratchFolder scratch;
  fs::path run_dir = scratch.path() / "run";
  fs::path ram = scratch.path() / "ram";
  CapturedLog log;
  std::optional<Loaded<Checkpointer>> loaded;
  std::optional<ToyRun> run;
};

TEST_CASE_FIXTURE(OneHost, "each tier has its own period and its own retention") {
  launch("every = 5\nlocal_every = 2\nkeep = 1\nlocal_keep = 2");
  for (int64_t step = 0; step <= 11; ++step) {
    run->advance_to(step);
    run->tiers = due({.step = step});
    run->begin_save();
  }
  (*loaded)->wait_durable();
  CHECK(listed() == "l8 p10 l10");
  CHECK(due({.step = 11, .preempted = true}) == (persistent | local));
  CHECK(due({.step = 11, .requested = true}) == persistent);
}

TEST_CASE_FIXTURE(OneHost, "by default a local save comes after 100 times the cost of the last") {
  launch("every = 0");
  CHECK(due({.step = 0, .now = 0}) == 0);
  CHECK(due({.step = 1, .now = 1}) == local);
  const SaveOutcome outcome = run->save_at(1);
  const double cost = outcome.stall_seconds + outcome.cpu_seconds;
  CHECK(due({.step = 2, .now = 1 + (99 * cost)}) == 0);
  CHECK(due({.step = 2, .now = 1 + (101 * cost)}) == local);
}

TEST_CASE_FIXTURE(OneHost, "a slow persistent save does not hold the local ones up") {
  launch().tiers = persistent;
  std::promise<void> go_on;
  const SyncHook slow_disk([&, gate = go_on.get_future().share()](const fs::path& path) {
    if (path.string().starts_with(run_dir.string())) {
      gate.wait();
    }
    return 0;
  });
  for (const int64_t step : {1, 2, 3}) {
    run->advance_to(step);
    run->begin_save();
    run->tiers = local;
  }
  CHECK(describe_listing({(*loaded)->take_outcomes().at(0).checkpoint}) == "l2");
  go_on.set_value();
  (*loaded)->wait_durable();
  CHECK(listed() == "p1 l3");
}

TEST_CASE_FIXTURE(OneHost, "the local tier is private, and gone once the run has finished") {
  const fs::path folder = launch().save_at(1).checkpoint.path.parent_path();
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  fs::remove_all(folder);
  run->save_at(2);
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  (*loaded)->finish();
  CHECK(fs::is_empty(ram));
}

TEST_CASE_FIXTURE(OneHost, "a folder that others could have written to is never restored from") {
  const fs::path folder = launch().save_at(1).checkpoint.path.parent_path();
  SUBCASE("open to them") {
    fs::permissions(folder, fs::perms::all);
  }
  SUBCASE("a link") {
    fs::rename(folder, ram / "elsewhere");
    fs::create_directory_symlink(ram / "elsewhere", folder);
  }
  CHECK(listed() == "");
  CHECK(message_of<Refusal>([&] { launch(); }) == containing("only this user can enter"));
}

TEST_CASE_FIXTURE(OneHost, "C12 another run's local tier is neither restored nor deleted") {
  const fs::path left = launch().save_at(900).checkpoint.path;
  launch("", std::nullopt, "another-run").save_at(1);
  CHECK(log.take() ==
        containing(left.parent_path().string() + " is the local tier of an earlier run"));
  CHECK(listed("another-run") == "l1");
  (*loaded)->finish();
  CHECK(listed() == "l900");
  run_dir += " (a copy)";
  CHECK(listed() == "");
}

TEST_CASE_FIXTURE(OneHost, "C13 K1 going back sets later local steps aside, until the next save") {
  launch("local_keep = 3").tiers = persistent;
  run->save_at(20);
  run->tiers = local;
  const fs::path folder = run->save_at(30).checkpoint.path.parent_path();
  launch("local_keep = 3", 20);
  CHECK(listed() == "p20");
  CHECK(text(names_in(folder)) == containing("set-aside"));
  const SaveOutcome again = run->save_at(30);
  CHECK(names_in(folder) == again.checkpoint.path.filename().string());
}

TEST_CASE_FIXTURE(OneHost,
                  "a run that finishes on a local step saves it again if its twin is damaged") {
  const StoredCheckpoint restored = launch().save_at(8).checkpoint;
  run->tiers = persistent;
  const fs::path twin = run->save_at(8).checkpoint.path;
  (*loaded)->start(restored);
  CHECK(due({.step = 8, .finished = true}) == 0);

  for (const fs::path& file : fs::is_directory(twin) ? files_under(twin) : std::vector{twin}) {
    std::string bytes = contents_of(file);
    if (const size_t place = bytes.find(ToyRun::weight_at(8)); place != std::string::npos) {
      overwrite(file, bytes.replace(place, 4, "oops"));
    }
  }
  (*loaded)->start(restored);
  CHECK(due({.step = 8}) == 0);
  REQUIRE(due({.step = 8, .finished = true}) == persistent);
  CHECK(run->save_at(8).failure == "");
  CHECK((read_array(*(*loaded)->open(twin), ToyRun::weight) == ToyRun::weight_at(8)));
}

TEST_CASE_FIXTURE(OneHost, "K3 a diverged state is not committed locally, and ends the run") {
  launch().save_at(6);
  run->advance_to(7);
  const float nan = std::numeric_limits<float>::quiet_NaN();
  std::memcpy(run->elements().data(), &nan, sizeof(nan));
  run->begin_save();
  const SaveOutcome outcome = run->finish_save();
  CHECK(text(outcome.failure) == containing("model/weight holds a non-finite"));
  CHECK_FALSE(outcome.is_tolerable);
  CHECK(listed() == "l6");
}

TEST_CASE_FIXTURE(OneHost, "C9 a local folder that cannot be written is refused at start-up") {
  ram = scratch.write("file", "") / "inside";
  CHECK(message_of<Refusal>([&] { launch(); }) == containing("checkpoint.local_dir"));
}

/// Worker i has the rows `rows[i]` of one array, and its host's folder is `hosts[i]`.
struct Hosts {
  Hosts(const std::string& hosts, const std::vector<int64_t>& rows)
      : workers(static_cast<int>(hosts.size())), states(hosts.size()) {
    for (size_t rank = 0; rank < hosts.size(); ++rank) {
      checkpointers.emplace_back(
          under_test().with_local_tier,
          std::format("local_dir = '{}/{}'", scratch.path().string(), hosts[rank]));
      const Slice slice{{rows[rank], 0}, {1, shape[1]}};
      states[rank].add(path, DType::uint8, slice.extent, cut(whole, shape, slice));
      StateArray& array = states[rank].tree.arrays.back();
      array.shape = shape;
      array.slice = slice;
      array.is_duplicate = std::ranges::find(rows, rows[rank]) != rows.begin() + rank;
    }
    workers.run([&](int rank) {
      checkpointers[rank]->claim({.run_dir = scratch.path() / "run",
                                  .run_id = "this-run",
                                  .coordinator = workers.coordinator(rank),
                                  .total_state_bytes = whole.size()});
      checkpointers[rank]->start(std::nullopt);
    });
  }

  std::vector<SaveOutcome> save(int64_t step) {
    std::vector<SaveOutcome> outcomes(states.size());
    workers.run([&](int rank) {
      checkpointers[rank]->save({.state = &states[rank].tree, .step = step, .tiers = local});
      checkpointers[rank]->wait_durable();
      outcomes[rank] = checkpointers[rank]->take_outcomes().at(0);
    });
    return outcomes;
  }

  std::string listed(int rank) {
    return describe_listing(checkpointers[rank]->list(scratch.path() / "run", "this-run"));
  }

  ScratchFolder scratch;
  StatePath path{"model", "weight"};
  Shape shape{3, 100};
  std::string whole = Dice(41).bytes(300);
  ThreadWorkers workers;
  std::deque<OwnedState> states;
  std::deque<Loaded<Checkpointer>> checkpointers;
};

TEST_CASE("each host saves all that its workers hold, duplicates too, and once") {
  Hosts hosts("abababa", {0, 0, 1, 2, 2, 2, 1});
  const std::vector<SaveOutcome> outcomes = hosts.save(5);
  CHECK(outcomes[0].checkpoint.path == outcomes[6].checkpoint.path);

  const auto all = hosts.checkpointers[0]->open(outcomes[0].checkpoint.path);
  CHECK_FALSE(all->facts().is_partial);
  CHECK((read_array(*all, hosts.path) == hosts.whole));

  const auto part = hosts.checkpointers[1]->open(outcomes[1].checkpoint.path);
  CHECK(part->facts().is_partial);
  REQUIRE(part->arrays().size() == 1);
  CHECK(part->held(part->arrays()[0]) ==
        std::vector<Slice>{{{0, 0}, {1, 100}}, {{2, 0}, {1, 100}}});
  CHECK((read_array(*part, hosts.path, Slice{{2, 10}, {1, 50}}) == hosts.whole.substr(210, 50)));
  CHECK(message_of<Error>([&] { read_array(*part, hosts.path); }) ==
        containing("lacks model/weight at [1, 0]"));
}

TEST_CASE("C14 while one host cannot save, the others keep the last step that all have") {
  Hosts hosts("abb", {0, 1, 2});
  hosts.save(1);
  {
    const SyncHook full([&](const fs::path& path) {
      return path.string().starts_with(hosts.scratch.path().string() + "/b/") ? ENOSPC : 0;
    });
    hosts.save(2);
    for (const SaveOutcome& outcome : hosts.save(3)) {
      CHECK(text(outcome.failure) == containing("No space left on device"));
      CHECK(outcome.is_tolerable);
    }
  }
  CHECK(hosts.listed(0) == "l1 l3");
  CHECK(hosts.listed(1) == "l1");
  CHECK(hosts.save(4)[0].failure == "");
  CHECK(hosts.listed(0) == "l4");
  CHECK(hosts.listed(1) == "l4");
}

}  // namespace
}  // namespace trainer::testing
