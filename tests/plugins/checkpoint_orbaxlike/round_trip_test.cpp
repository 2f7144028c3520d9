#include <array>
#include <limits>

#include "../checkpointers/sharded_run.h"
#include "samples.h"

namespace trainer::orbax {
namespace {

using namespace testing;

struct RoundTripFixture {
  std::unique_ptr<CheckpointReader> write_and_open() const {
    write_step(state.tree, step);
    return format.open(step);
  }

  ScratchFolder scratch;
  std::filesystem::path step = scratch.path() / "ein Lauf 训练" / "1";
  StepFormat format;
  OwnedState state;
  Dice dice{7};
};

TEST_CASE_FIXTURE(RoundTripFixture, "every type and odd shape comes back, whole and in any slice") {
  // So many arrays that the index needs several leaves.
  constexpr int count = 900;
  constexpr int dtypes = static_cast<int>(DType::float64) + 1;
  constexpr std::array<int64_t, 8> extents{0, 1, 1, 2, 3, 5, 7, 12};
  for (int index = 0; index < count; ++index) {
    const auto dtype = static_cast<DType>(index % dtypes);
    Shape shape(dice.below(5));
    std::ranges::generate(shape, [&] { return extents.at(dice.below(extents.size())); });
    state.add({"model", "layers." + std::to_string(index), "weight"}, dtype, shape,
              dice.bytes(element_count(shape) * size_of(dtype)));
  }
  const auto reader = write_and_open();
  REQUIRE(reader->arrays().size() == count);
  for (const StateArray& array : state.tree.arrays) {
    INFO(describe(array.path), " ", describe(array.shape));
    const auto stored = std::ranges::find(reader->arrays(), array.path, &StoredArray::path);
    REQUIRE(stored != reader->arrays().end());
    CHECK(stored->dtype == array.dtype);
    CHECK(stored->shape == array.shape);
    const std::string_view elements(static_cast<char*>(array.data), array.bytes());
    CHECK((read_array(*reader, array.path) == elements));
    const Slice slice = dice.slice_of(array.shape);
    CHECK((read_array(*reader, array.path, slice) == cut(elements, array.shape, slice)));
  }
}

TEST_CASE_FIXTURE(RoundTripFixture,
                  "an array of several chunks, the last one padded, is read in any slice") {
  const Shape shape{1009, 9, 8, 128};
  const std::string& elements =
      state.add({"big"}, DType::float32, shape, dice.bytes(element_count(shape) * sizeof(float)));
  const auto reader = write_and_open();
  CHECK((read_array(*reader, {"big"}) == elements));
  // Across chunks, in runs that are read directly, through the window, and one by one.
  for (const Slice& slice :
       {Slice{{300, 0, 0, 0}, {701, 9, 8, 128}}, Slice{{400, 2, 0, 0}, {200, 3, 8, 128}},
        Slice{{490, 0, 1, 5}, {40, 9, 6, 100}}, Slice{{0, 8, 7, 127}, {1001, 1, 1, 1}}}) {
    INFO(describe(slice.start));
    CHECK((read_array(*reader, {"big"}, slice) == cut(elements, shape, slice)));
  }
}

TEST_CASE_FIXTURE(RoundTripFixture,
                  "each variant gives back what three workers wrote, and so does its copy") {
  for (const Variant& variant : all_variants()) {
    INFO(toml_for(variant));
    const ScratchFolder run_dir;
    ShardedRun run(3, run_dir.path(), toml_for(variant));
    run.hold_rows({"model", "irregular"}, {0, 700, 2001, 3003}, 50);
    run.hold_rows({"model", "tiny"}, {0, 1, 2, 3}, 2);
    run.hold(1, {"no axes"}, DType::bfloat16, {}, {});
    run.hold(2, {"empty"}, DType::int8, {2, 0}, Slice::whole({2, 0}));
    run.states[0].tree.scalars[{"step"}] = 7;
    run.start();
    const SaveOutcome outcome = run.save(7).front();
    REQUIRE(outcome.failure == "");
    CHECK(run.is_whole(outcome.checkpoint.path));

    const auto reader = format.open(outcome.checkpoint.path);
    CHECK((reader->scalars() == run.states[0].tree.scalars));
    const Slice slice = dice.slice_of({3003, 50});
    CHECK((read_array(*reader, {"model", "irregular"}, slice) ==
           cut(run.wholes.at({"model", "irregular"}), {3003, 50}, slice)));
    CHECK(run.is_whole(run.checkpointers[0]->convert({reader.get(), run_dir.path() / "copy"})));
  }
}

TEST_CASE_FIXTURE(RoundTripFixture, "scalars keep their type and bits, and strings their bytes") {
  state.tree.scalars = {{{"yes"}, true},
                        {{"no"}, false},
                        {{"least"}, std::numeric_limits<int64_t>::min()},
                        {{"tiny"}, std::numeric_limits<double>::denorm_min()},
                        {{"whole real"}, 3.0},
                        {{"it's", "a \\ \"key\"", "ключ"}, "naïve 文字 😀\r\n"},
                        {{"empty"}, ""},
                        {{"latin-1"}, std::string("caf\xe9\0!", 6)}};
  const auto reader = write_and_open();
  CHECK((reader->scalars() == state.tree.scalars));
  CHECK(reader->arrays().empty());
}

TEST_CASE_FIXTURE(RoundTripFixture, "state that Orbax could not name is refused, by its path") {
  const auto failure = [&](StateScalars scalars) {
    return message_of<Error>([&] { write_step({.scalars = std::move(scalars)}, step); });
  };
  CHECK(failure({{{"a", "b/c"}, 1}}) == containing("cannot store a/b/c"));
  CHECK(failure({{{"a", ""}, 1}}) == containing("not empty"));
  CHECK(failure({{{"a", "b"}, 1}, {{"a.b"}, 1}}) == containing("a name of its own"));
  CHECK(failure({{{".."}, 1}}) == containing("a name of its own"));
  CHECK(failure({{{"a"}, 1}, {{"a", "b"}, 1}}) == containing("both a value and the parent"));
  CHECK(failure({{{"a"}, Value::List{1}}}) == containing("a scalar must be"));
}

TEST_CASE_FIXTURE(RoundTripFixture,
                  "a read outside the array, or into the wrong size, is an error") {
  state.add({"w"}, DType::uint8, {2, 3}, "abcdef");
  const auto reader = write_and_open();
  std::array<std::byte, 4> four{};
  const auto failure = [&](const StatePath& path, const Slice& slice) {
    return message_of<Error>([&] { reader->read(path, slice, four); });
  };
  CHECK(failure({"v"}, {{0}, {4}}) == containing("has no array v"));
  for (const Slice& slice :
       {Slice{{0, 2}, {2, 2}}, Slice{{-1, 0}, {2, 2}}, Slice{{0}, {4}}, Slice{{0, 0}, {2, 3}}}) {
    CHECK(failure({"w"}, slice) == containing("is uint8 [2, 3]"));
  }
}

}  // namespace
}  // namespace trainer::orbax
