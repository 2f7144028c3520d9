// Growing a table of tokens, and finding its untrained rows.
#include <numeric>

#include <trainer/api/random.h>
#include <trainer/sdk/checkpoint/enlarged.h>
#include <trainer/sdk/checkpoint/slabs.h>
#include <trainer/sdk/checkpoint/untrained_rows.h>

#include "dice.h"
#include "storage_testing.h"

namespace trainer::testing {
namespace {

/// A checkpoint of one random matrix.
class TokenTable final : public CheckpointReader {
 public:
  TokenTable(int64_t rows, int64_t width)
      : values(rows * width), arrays_{{{"table"}, DType::float64, {rows, width}}} {
    for (size_t index = 0; index < values.size(); ++index) {
      values[index] = random::unit_interval(random::derive(rows, index));
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }
  void read_all(std::span<const ArrayRead> reads) override {
    for (const ArrayRead& read : reads) {
      REQUIRE(sdk::lies_within(read.slice, arrays_[0].shape));
      sdk::copy_overlap(Slice::whole(arrays_[0].shape), std::as_bytes(std::span(values)),
                        read.slice, read.destination, DType::float64);
    }
  }

  std::vector<double> values;

 private:
  std::vector<StoredArray> arrays_;
  StateScalars scalars_;
  CheckpointFacts facts_;
};

TEST_CASE("any box of a grown table has the old rows, and their mean in the new ones") {
  constexpr int64_t rows = 7;
  constexpr int64_t width = 5;
  TokenTable table(rows, width);
  sdk::Enlarged grown(table);
  grown.enlarge({"table"}, {rows + 4, width}, sdk::Enlarged::Fill::mean_row);
  Dice dice(5);
  for (int round = 0; round < 100; ++round) {
    Slice box;
    for (const int64_t extent : grown.arrays()[0].shape) {
      box.start.push_back(dice.below(extent));
      box.extent.push_back(1 + dice.below(extent - box.start.back()));
    }
    std::vector<double> expected;
    sdk::for_each_point(box, [&](const Shape& point) {
      double sum = 0;
      for (int64_t row = 0; row < rows; ++row) {
        sum += table.values[(row * width) + point[1]];
      }
      expected.push_back(point[0] < rows ? table.values[(point[0] * width) + point[1]]
                                         : sum / rows);
    });
    CHECK(sdk::read_reals(grown, grown.arrays()[0], box) == expected);
  }
}

TEST_CASE("only rows that are nearly another's count as untrained") {
  constexpr int64_t width = 80;
  TokenTable table(3000, width);
  const std::vector<int64_t> twins{17, 1500, 2999};
  for (const int64_t row : twins) {
    for (int64_t column = 0; column < width; ++column) {
      double& value = table.values[(row * width) + column];
      value = table.values[column] + (0.04 * (value - 0.5));
    }
  }
  std::vector<int64_t> asked(2999);
  std::iota(asked.begin(), asked.end(), 1);
  CHECK(sdk::untrained_rows(table, table.arrays()[0], asked) == twins);
}

}  // namespace
}  // namespace trainer::testing
