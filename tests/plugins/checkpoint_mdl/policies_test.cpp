// Model Zoo's names, and its index.
#include <sys/file.h>

#include <format>

#include <trainer/sdk/io/file.h>

#include "samples.h"

namespace trainer::mdl {
namespace {

namespace fs = std::filesystem;
using namespace testing;

struct PoliciesFixture {
  ToyRun& launch(std::optional<int64_t> restored = std::nullopt) {
    run.reset();
    loaded.emplace("mdl", "keep = 2");
    return run.emplace(**loaded, scratch.path(), restored);
  }

  std::string entries(std::initializer_list<int64_t> steps) const {
    std::string yaml;
    for (const int64_t step : steps) {
      yaml += std::format("- \"{}/checkpoint_{}.mdl\"\n", folder.string(), step);
    }
    return yaml;
  }

  ScratchFolder scratch;
  fs::path folder = scratch.path() / "checkpoints";
  fs::path index = folder / "checkpoints_index.yaml";
  CapturedLog log;
  std::optional<Loaded<Checkpointer>> loaded;
  std::optional<ToyRun> run;
};

TEST_CASE_FIXTURE(PoliciesFixture,
                  "the latest is by step and then by time, and other names are ignored") {
  const std::vector<std::string> in_order{"checkpoint_9_20250101_000000.mdl", "checkpoint_10.mdl",
                                          "checkpoint_10_20240229_235959.mdl",
                                          "checkpoint_10_20240301_000000.mdl"};
  for (const std::string& name : in_order) {
    scratch.write(folder / name, "");
  }
  for (const char* name :
       {"checkpoint_11_20250229_000000.mdl", "checkpoint_11_2025011_000000.mdl", "checkpoint_.mdl",
        "checkpoint_11_best.mdl", "checkpoint_11.mdl.0badf00d.tmp", "model_11.mdl"}) {
    scratch.write(folder / name, "");
  }
  std::vector<std::string> listed;
  for (const StoredCheckpoint& stored : Loaded<Checkpointer>("mdl")->list(scratch.path(), "")) {
    listed.push_back(stored.path.filename());
  }
  CHECK(listed == in_order);
}

TEST_CASE_FIXTURE(PoliciesFixture, "collisions within one second overwrite nothing") {
  launch();
  std::vector<fs::path> taken{folder / "checkpoint_5.mdl"};
  for (const int seconds : {0, 1, 2}) {
    taken.push_back(folder / FileFormat().other_name_for(5, seconds).value());
  }
  for (const fs::path& path : taken) {
    fs::copy(golden("gpt2_torchzip"), path);
  }
  const fs::path ours = run->save_at(5).checkpoint.path;
  CHECK(ours > taken.back());
  CHECK((*loaded)->list(scratch.path(), "").back().path == ours);
  for (const fs::path& path : taken) {
    CHECK((contents_of(path) == contents_of(golden("gpt2_torchzip"))));
  }
}

TEST_CASE_FIXTURE(PoliciesFixture, "the index follows saves, deletions and going back") {
  fs::create_directory(folder);
  fs::copy(golden("gpt2_torchzip"), folder / "checkpoint_0.mdl");
  launch();
  for (const int64_t step : {1, 2, 3}) {
    run->save_at(step);
  }
  CHECK(contents_of(index) == entries({0, 2, 3}));
  launch(2);
  CHECK(contents_of(index) == entries({0, 2}));
}

TEST_CASE_FIXTURE(PoliciesFixture, "an index keeps its entries, and what it left out stays out") {
  scratch.write(index, "\xef\xbb\xbf# by hand\r\n[model_dir/checkpoint_7.mdl]\r\n");
  fs::copy(golden("gpt2_torchzip"), folder / "checkpoint_0.mdl");
  launch().save_at(1);
  CHECK(contents_of(index) == "- \"model_dir/checkpoint_7.mdl\"\n" + entries({1}));
}

TEST_CASE_FIXTURE(PoliciesFixture,
                  "an index that is unreadable or locked is left alone, and fails no save") {
  launch();
  std::optional<sdk::File> lock;
  std::string before = "[]";
  std::string cause;
  SUBCASE("unreadable") {
    before = "a: b";
    cause = "is no list of paths";
  }
  SUBCASE("locked") {
    lock = sdk::File::create(index.string() + ".lock");
    REQUIRE(::flock(lock->descriptor(), LOCK_EX) == 0);
    cause = "another process holds";
  }
  scratch.write(index, before);
  CHECK(run->save_at(1).failure == "");
  CHECK(log.take() == containing(cause));
  CHECK(contents_of(index) == before);
}

}  // namespace
}  // namespace trainer::mdl
