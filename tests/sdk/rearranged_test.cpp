#include <cmath>
#include <numeric>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/rearranged.h>

#include "dice.h"
#include "storage_testing.h"

namespace trainer::sdk {
namespace {

using namespace testing;

/// One array of floats, "source", whose elements count up from `first`.
class Counting final : public CheckpointReader {
 public:
  explicit Counting(const Shape& shape, float first = 0)
      : arrays_{{{"source"}, DType::float32, shape}}, values_(element_count(shape)) {
    std::iota(values_.begin(), values_.end(), first);
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }
  void read_all(std::span<const ArrayRead> reads) override {
    for (const ArrayRead& read : reads) {
      REQUIRE(lies_within(read.slice, arrays_[0].shape));
      copy_overlap(Slice::whole(arrays_[0].shape), std::as_bytes(std::span(values_)), read.slice,
                   read.destination, DType::float32);
    }
  }

 private:
  std::vector<StoredArray> arrays_;
  std::vector<float> values_;
  StateScalars scalars_;
  CheckpointFacts facts_;
};

/// The indices in a random order, dealt to up to four axes.
std::vector<std::vector<size_t>> random_axes(size_t indices, Dice& dice) {
  std::vector<std::vector<size_t>> axes(1 + dice.below(4));
  for (size_t index = 0; index < indices; ++index) {
    std::vector<size_t>& axis = axes[dice.below(axes.size())];
    axis.insert(axis.begin() + dice.below(axis.size() + 1), index);
  }
  return axes;
}

Shape point_of(const TensorMapping& mapping, const TensorMapping::End& end, const Shape& indices) {
  Shape point = end.start;
  point.resize(end.axes.size());
  for (size_t axis = 0; axis < point.size(); ++axis) {
    Slice merged;
    Shape within;
    for (const size_t index : end.axes[axis]) {
      merged.start.push_back(0);
      merged.extent.push_back(mapping.extents[index]);
      within.push_back(indices[index]);
    }
    point[axis] += static_cast<int64_t>(offset_in(merged, within));
  }
  return point;
}

TEST_CASE("any slice through any mapping holds the elements that its indices name") {
  Dice dice(23);
  for (int round = 0; round < 400; ++round) {
    CAPTURE(round);
    TensorMapping mapping{.extents = Shape(dice.below(6)), .scale = round % 2 == 0 ? 1.0 : 2.0};
    std::ranges::generate(mapping.extents, [&] { return 1 + dice.below(4); });
    mapping.from = {{"source"}, random_axes(mapping.extents.size(), dice)};
    mapping.to = {{"view"},
                  round % 5 == 0 ? mapping.from.axes : random_axes(mapping.extents.size(), dice)};
    Shape source_shape = mapping.box_in(mapping.from).extent;
    for (int64_t& extent : source_shape) {
      extent += mapping.from.start.emplace_back(dice.below(3));
    }
    const Shape shape = mapping.box_in(mapping.to).extent;
    std::vector<float> expected(element_count(shape));
    for_each_point(Slice::whole(mapping.extents), [&](const Shape& indices) {
      expected[offset_in(Slice::whole(shape), point_of(mapping, mapping.to, indices))] =
          static_cast<float>(mapping.scale * offset_in(Slice::whole(source_shape),
                                                       point_of(mapping, mapping.from, indices)));
    });
    const std::string_view whole(reinterpret_cast<char*>(expected.data()), expected.size() * 4);

    Counting source(source_shape);
    Rearranged view(source);
    view.add({{"view"}, DType::float32, shape}, {mapping});
    for (const Slice& slice : {Slice::whole(shape), dice.slice_of(shape), dice.slice_of(shape)}) {
      REQUIRE((read_array(view, {"view"}, slice) == cut(whole, shape, slice)));
    }
  }
}

TEST_CASE("a number that does not fit the new type is an error, and not an infinity") {
  Counting source({3}, 65518);
  Rearranged view(source);
  view.add_copy(source.arrays()[0], {"view"}, DType::float16);
  CHECK(read_array(view, {"view"}, Slice{{0}, {2}}) == "\xff\x7b\xff\x7b");
  CHECK(message_of<Error>([&] { read_array(view, {"view"}); }) ==
        containing("source holds a number that is too large for float16"));
}

TEST_CASE("each real of 16 bits decodes and encodes to itself, and a tie goes to the even one") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const auto value_of = [&](uint16_t bits) {
      double value = 0;
      decode(dtype, std::as_bytes(std::span(&bits, 1)), {&value, 1});
      return value;
    };
    const auto bits_of = [&](double value) {
      uint16_t bits = 0;
      encode({&value, 1}, dtype, std::as_writable_bytes(std::span(&bits, 1)));
      return bits;
    };
    CHECK(value_of(dtype == DType::float16 ? 0xc100 : 0xc020) == -2.5);
    int wrong = 0;
    for (uint16_t bits = 0; std::isfinite(value_of(bits + 1)); ++bits) {
      const double halfway = (value_of(bits) + value_of(bits + 1)) / 2;
      wrong += bits_of(value_of(bits)) != bits || bits_of(halfway) != bits + (bits % 2) ? 1 : 0;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("reals of 8 bits decode to their published extremes") {
  const auto value_of = [](DType dtype, uint8_t bits) {
    double value = 0;
    decode(dtype, std::as_bytes(std::span(&bits, 1)), {&value, 1});
    return value;
  };
  CHECK(value_of(DType::float8_e4m3fn, 0xfe) == -448);
  CHECK(value_of(DType::float8_e4m3fn, 0x01) == 0x1p-9);
  CHECK(std::isnan(value_of(DType::float8_e4m3fn, 0x7f)));
  CHECK(value_of(DType::float8_e5m2, 0x7b) == 57344);
  CHECK(value_of(DType::float8_e5m2, 0x01) == 0x1p-16);
}

TEST_CASE("slabs cover a box in the order of its memory, within their limit") {
  Dice dice(29);
  for (int round = 0; round < 200; ++round) {
    const Slice box = dice.slice_of({6, 7, 5});
    const size_t limit = 1 + dice.below(60);
    size_t next = 0;
    for_each_slab(box, limit, [&](const Slice& slab) {
      CHECK(std::cmp_less_equal(element_count(slab.extent), limit));
      for_each_point(slab, [&](const Shape& point) { REQUIRE(offset_in(box, point) == next++); });
    });
    CHECK(std::cmp_equal(next, element_count(box.extent)));
  }
}

}  // namespace
}  // namespace trainer::sdk
