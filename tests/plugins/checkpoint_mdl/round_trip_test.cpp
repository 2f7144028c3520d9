#include <limits>

#include "dice.h"
#include "samples.h"

namespace trainer::mdl {
namespace {

using namespace testing;

TEST_CASE("any slice of a sample is that part of the whole, and a copy keeps every leaf") {
  const ScratchFolder scratch;
  const CapturedLog log;
  Dice dice(3);
  for (const char* name : {"types_v05", "types_v04", "gpt2_torchzip", "train_state_v05"}) {
    const auto sample = FileFormat().open(golden(name));
    const auto copy = FileFormat().open(Loaded<Checkpointer>("mdl")->convert(
        {.source = sample.get(), .destination = scratch.path() / name}));
    CHECK(copy->arrays().size() == sample->arrays().size());
    CHECK(copy->scalars().size() == sample->scalars().size());
    CHECK((copy->facts().lists == sample->facts().lists));
    for (const auto& [path, dtype, shape, block] : sample->arrays()) {
      INFO(name, " ", describe(path));
      const std::string whole = read_array(*sample, path);
      for (int round = 0; round < 10; ++round) {
        const Slice slice = dice.slice_of(shape);
        const std::string expected =
            element_count(slice.extent) == 0 ? "" : cut(whole, shape, slice);
        CHECK((read_array(*sample, path, slice) == expected));
        CHECK((read_array(*copy, path, slice) == expected));
      }
    }
  }
}

TEST_CASE("scalars keep their bits, be they no text or no JSON") {
  const ScratchFolder scratch;
  OwnedState state;
  state.tree.scalars.insert({{{"step"}, std::numeric_limits<int64_t>::max()},
                             {{"global_step"}, -0.0},
                             {{"data", "größe"}, std::string("\xff\0\"", 3)},
                             {{"scaler", "scale"}, std::numeric_limits<double>::infinity()}});
  sdk::Team alone;
  FileFormat().write(sdk::share_of(state.tree, alone), scratch.path() / "a.mdl", alone);
  const auto reader = FileFormat().open(scratch.path() / "a.mdl");
  CHECK((reader->scalars() == state.tree.scalars));
  CHECK(reader->key_of({"data", "größe"}) == "dataloader.größe");
}

TEST_CASE("two paths with one key are not written, since Cerebras could not load them") {
  const ScratchFolder scratch;
  OwnedState state;
  state.tree.scalars.insert({{{"a.b"}, 1}, {{"a", "b"}, 2}});
  sdk::Team alone;
  CHECK(message_of<Error>([&] {
          FileFormat().write(sdk::share_of(state.tree, alone), scratch.path() / "a.mdl", alone);
        }) == containing("another leaf has the key a.b"));
  CHECK(names_in(scratch.path()) == "");
}

}  // namespace
}  // namespace trainer::mdl
