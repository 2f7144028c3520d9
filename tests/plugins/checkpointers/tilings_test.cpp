// Whatever the slices that were saved, any others can be read.
#include <algorithm>

#include "sharded_run.h"

namespace trainer::testing {
namespace {

/// Up to `count` boxes that tile the shape, by cuts along its first two axes at any places.
std::vector<Slice> random_tiling(Dice& dice, const Shape& shape, int64_t count) {
  std::vector<Slice> boxes{Slice::whole(shape)};
  for (int64_t cuts = 1; cuts < count && !shape.empty(); ++cuts) {
    Slice& box = boxes[dice.below(boxes.size())];
    const int64_t axis = dice.below(std::min<size_t>(shape.size(), 2));
    if (box.extent[axis] > 1) {
      Slice rest = box;
      box.extent[axis] = 1 + dice.below(box.extent[axis] - 1);
      rest.start[axis] += box.extent[axis];
      rest.extent[axis] -= box.extent[axis];
      boxes.push_back(rest);
    }
  }
  return boxes;
}

/// As a mesh cuts: equal pieces along one axis, and a shorter last one.
std::vector<Slice> regular_tiling(Dice& dice, const Shape& shape, int64_t count) {
  const int64_t axis = dice.below(std::min<size_t>(shape.size(), 2));
  const int64_t length = (shape[axis] + count - 1) / count;
  std::vector<Slice> boxes;
  for (int64_t start = 0; start < shape[axis]; start += length) {
    Slice& box = boxes.emplace_back(Slice::whole(shape));
    box.start[axis] = start;
    box.extent[axis] = std::min(length, shape[axis] - start);
  }
  return boxes;
}

TEST_CASE("C10 any tiling by 1 to 5 workers is read back by any other") {
  for (int seed = 0; seed < 15; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const ScratchFolder scratch;
    const int workers = 1 + (seed % 5);
    ShardedRun run(workers, scratch.path(), seed % 2 == 0 ? "" : "async = false");
    for (int number = 0; number < 40; ++number) {
      Shape shape(dice.below(4));
      std::ranges::generate(shape, [&] { return 1 + dice.below(30); });
      auto dtype = static_cast<DType>(dice.below(static_cast<int>(DType::float64) + 1));
      if (number < 2) {  // So large that a worker's slice has several chunks.
        shape = number == 0 ? Shape{400 + dice.below(99), 300 + dice.below(99)}
                            : Shape{1 + dice.below(3), 70'000 + dice.below(99)};
        dtype = DType::float64;
      }
      const auto tiling = shape.empty() || dice.below(2) == 0 ? random_tiling : regular_tiling;
      int64_t rank = dice.below(workers);
      for (const Slice& slice : tiling(dice, shape, 1 + dice.below(workers))) {
        run.hold(static_cast<int>(rank++ % workers), {"model", std::to_string(number)}, dtype,
                 shape, slice);
      }
    }
    run.start();
    REQUIRE(run.failure_of_save(1) == "");
    const auto reader =
        under_test().format->open(scratch.path() / "checkpoints" / under_test().name_for(1));
    REQUIRE(reader->arrays().size() == run.wholes.size());
    for (const auto& [path, dtype, shape, block] : reader->arrays()) {
      INFO(describe(path), " ", describe(shape));
      for (const Slice& slice : random_tiling(dice, shape, 1 + dice.below(5))) {
        CHECK((read_array(*reader, path, slice) == cut(run.wholes.at(path), shape, slice)));
      }
    }
  }
}

TEST_CASE("a quarter of the rows of an array saved whole costs about a quarter") {
  const ScratchFolder scratch;
  const std::filesystem::path step = scratch.path() / "checkpoints" / under_test().name_for(1);
  ShardedRun run(1, scratch.path());
  const size_t size = run.hold_rows({"weight"}, {0, 2003}, 1024).front()->size();
  run.start();
  REQUIRE(run.failure_of_save(1) == "");
  const size_t before = bytes_read();
  read_array(*under_test().format->open(step), {"weight"}, Slice{{501, 0}, {501, 1024}});
  CHECK(bytes_read() - before >= size / 4);
  CHECK(bytes_read() - before < size / 3);
}

}  // namespace
}  // namespace trainer::testing
