// What several workers write, and what it costs to write and to read.
#include <atomic>
#include <format>
#include <limits>

#include "../checkpointers/sharded_run.h"
#include "ocdbt.h"
#include "samples.h"
#include "zarr.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;
using namespace testing;

struct ShardsFixture {
  ScratchFolder scratch;
  fs::path step = scratch.path() / "checkpoints/1";
};

TEST_CASE_FIXTURE(ShardsFixture,
                  "a worker writes its own shards, and neither duplicates nor scalars") {
  ShardedRun run(3, scratch.path());
  const std::vector<std::string*> held = run.hold_rows({"weight"}, {0, 1000, 1900}, 50);
  run.hold_duplicate(2, {"weight"}, DType::float32, {1900, 50});
  run.states[0].tree.scalars[{"step"}] = 1;
  run.states[1].tree.scalars[{"step"}] = std::numeric_limits<double>::infinity();
  run.states[2].tree.scalars[{"other"}] = 2;
  run.start();
  const SaveOutcome outcome = run.save(1).front();
  REQUIRE(outcome.failure == "");
  CHECK(run.is_whole(step));
  CHECK((StepFormat().open(step)->scalars() == run.states[0].tree.scalars));
  for (const int rank : {0, 1}) {
    const fs::path data = step / std::format("items/ocdbt.process_{}/d/data0", rank);
    CHECK(contents_of(data).starts_with(*held[rank]));
  }
  CHECK_FALSE(fs::exists(step / "items/ocdbt.process_2"));
  size_t bytes = 0;
  for (const fs::path& file : files_under(step)) {
    bytes += fs::file_size(file);
  }
  CHECK(outcome.bytes == bytes);
  CHECK(files_under(step.parent_path()).size() == files_under(step).size() + 1);  // The lock.
}

TEST_CASE_FIXTURE(ShardsFixture, "only irregular cuts hand anything over, and then little") {
  Shape edges{0, 12565, 25130, 37695, 50258};
  bool regular = true;
  SUBCASE("regular") {}
  SUBCASE("irregular") {
    edges = {0, 12565, 25129, 37694, 50258};
    regular = false;
  }
  ShardedRun run(4, scratch.path());
  run.hold_rows({"weight"}, edges, 16);
  run.start();
  std::atomic<size_t> handed_over = 0;
  const SyncHook hook([&](const fs::path& path) {
    handed_over += path.stem() == "handover" ? fs::file_size(path) : 0;
    return 0;
  });
  const SaveOutcome outcome = run.save(1).front();
  CHECK(run.is_whole(step));
  const size_t size = run.wholes.at({"weight"}).size();
  CHECK((handed_over == 0) == regular);
  CHECK(handed_over < size / 100);
  CHECK(outcome.bytes < size + (size / 100));
  CHECK(zarr::open(*ocdbt::open(step / "items"), "weight").chunk_shape[0] > 1000);
}

TEST_CASE_FIXTURE(ShardsFixture,
                  "the exchanges carry no elements, and no list of a worker's arrays") {
  constexpr int workers = 16;
  constexpr int arrays = 1100;  // So many chunks that the index has three levels.
  ShardedRun run(workers, scratch.path());
  for (int number = 0; number < arrays; ++number) {
    for (int rank = 0; rank < workers; ++rank) {
      run.hold(rank, {std::to_string(number)}, DType::uint8, {workers}, {{rank}, {1}});
    }
  }
  run.start();
  REQUIRE(run.failure_of_save(1) == "");
  CHECK(run.workers.bytes_exchanged() < (10 * arrays) + (100 * workers));
  CHECK(run.is_whole(step));

  const auto reader = StepFormat().open(step);
  const size_t before = bytes_read();
  read_array(*reader, {"500"}, Slice{{7}, {1}});
  CHECK(bytes_read() - before < fs::file_size(step / "items/d/index") / 20);
}

TEST_CASE_FIXTURE(ShardsFixture,
                  "C3 damage to any worker's file is named, and spares other slices") {
  ShardedRun run(3, scratch.path());
  run.hold_rows({"weight"}, {0, 10, 20, 30}, 8);
  run.start();
  REQUIRE(run.failure_of_save(1) == "");
  for (int rank = 0; rank < 3; ++rank) {
    const fs::path data = step / std::format("items/ocdbt.process_{}/d/data0", rank);
    const std::string sound = contents_of(data);
    const auto read_row_of = [&](int holder) {
      read_array(*StepFormat().open(step), {"weight"}, Slice{{10 * holder, 0}, {1, 8}});
    };
    const auto is_named = [&] {
      CHECK(message_of<Damage>([&] { read_row_of(rank); }) == containing(data));
      CHECK_NOTHROW(read_row_of((rank + 1) % 3));
    };
    overwrite(data, std::string(sound).replace(300, 1, "\x7f"));
    is_named();
    overwrite(data, sound.substr(0, sound.size() - 1));
    is_named();
    fs::remove(data);
    is_named();
    overwrite(data, sound);
  }
}

}  // namespace
}  // namespace trainer::orbax
