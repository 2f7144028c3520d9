#include <algorithm>
#include <cmath>
#include <cstring>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/packed_views.h>

#include "dice.h"
#include "storage_testing.h"

namespace trainer::sdk {
namespace {

using namespace testing;

constexpr std::array all_packings{Packing::nf4, Packing::int8, Packing::root8,
                                  Packing::fourth_root8};

class OneArray final : public CheckpointReader {
 public:
  OneArray(StoredArray array, std::span<const std::byte> elements)
      : arrays_{std::move(array)}, elements_(elements) {}

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }
  void read_all(std::span<const ArrayRead> reads) override {
    const size_t size = size_of(arrays_[0].dtype);
    for (const ArrayRead& read : reads) {
      REQUIRE(read.path == arrays_[0].path);
      REQUIRE(lies_within(read.slice, arrays_[0].shape));
      if (read.destination.empty()) {
        continue;
      }
      for_each_run(Slice::whole(arrays_[0].shape), read.slice, [&](const Run& run) {
        std::memcpy(&read.destination[run.destination * size], &elements_[run.source * size],
                    run.length * size);
      });
    }
  }

 private:
  std::vector<StoredArray> arrays_;
  std::span<const std::byte> elements_;
  StateScalars scalars_;
  CheckpointFacts facts_;
};

/// Of many magnitudes, with zeros among them. A second moment has no sign.
std::vector<float> values_for(Packing packing, int64_t count, Dice& dice) {
  std::vector<float> values(count);
  for (float& value : values) {
    value =
        std::ldexp(static_cast<float>(dice.below(201) - 100), static_cast<int>(dice.below(6)) - 20);
    value = packing == Packing::fourth_root8 ? std::abs(value) : value;
  }
  return values;
}

std::vector<std::byte> packed_rows(Packing packing, std::span<const float> values,
                                   int64_t columns) {
  std::vector<std::byte> bytes(values.size() / columns * packed_bytes(packing, columns));
  pack_rows(packing, values, columns, bytes.data());
  return bytes;
}

std::vector<float> unpacked_rows(Packing packing, const std::vector<std::byte>& bytes,
                                 int64_t columns) {
  std::vector<float> values(bytes.size() / packed_bytes(packing, columns) * columns);
  unpack_rows(packing, bytes.data(), columns, values);
  return values;
}

std::vector<std::byte> bytes_in(CheckpointReader& reader, const StoredArray& array,
                                const Slice& slice) {
  std::vector<std::byte> bytes(size_of(slice, array.dtype));
  reader.read(array.path, slice, bytes);
  return bytes;
}

}  // namespace

TEST_CASE("packing is off by at most half a step, and packing again changes nothing") {
  Dice dice(0);
  for (const Packing packing : all_packings) {
    const std::array shares = shares_of_codes(packing);
    for (int round = 0; round < 40; ++round) {
      INFO(name_of(packing), ", round ", round);
      const int64_t columns = 1 + dice.below(packed_block);
      const std::vector<float> values = values_for(packing, columns, dice);
      const std::vector<std::byte> bytes = packed_rows(packing, values, columns);
      const std::vector<float> back = unpacked_rows(packing, bytes, columns);
      CHECK(packed_rows(packing, back, columns) == bytes);
      const float largest =
          std::abs(std::ranges::max(values, {}, [](float one) { return std::abs(one); }));
      for (int64_t index = 0; index < columns; ++index) {
        const auto distance = [&](float share) {
          return std::abs((share * largest) - values[index]);
        };
        // The roots are rounded, and not the values, so the farther neighbour may just win.
        CHECK(std::abs(back[index] - values[index]) <=
              1.3F * distance(std::ranges::min(shares, {}, distance)) + (1e-6F * largest));
      }
    }
  }
}

TEST_CASE("packing keeps a value that is not finite, and a second moment that is not zero") {
  for (const Packing packing : all_packings) {
    for (const float fault : {NAN, INFINITY}) {
      const std::vector<float> values{1, fault, 0};
      CHECK(!std::isfinite(unpacked_rows(packing, packed_rows(packing, values, 3), 3)[1]));
    }
  }
  const Packing squares = Packing::fourth_root8;
  const std::vector<float> back =
      unpacked_rows(squares, packed_rows(squares, std::vector{1.0F, 1e-30F, 0.0F}, 3), 3);
  CHECK(back[1] > 0);
  CHECK(back[2] == 0);
}

TEST_CASE("any slice of a view is that of the whole array, packed or unpacked") {
  Dice dice(1);
  for (int round = 0; round < 200; ++round) {
    INFO("round ", round);
    const Packing packing = all_packings.at(round % all_packings.size());
    const Shape shape{1 + dice.below(3), 1 + dice.below(5), 1 + dice.below(200)};
    const std::vector<float> values = values_for(packing, element_count(shape), dice);
    const std::vector<std::byte> bytes = packed_rows(packing, values, shape[2]);
    const std::vector<float> back = unpacked_rows(packing, bytes, shape[2]);
    const StoredArray plain{{"model", "w"}, DType::float32, shape};
    const StoredArray small{
        {"model", PackedName{"w", packing, shape[2]}.key()}, DType::uint8, packed(shape, packing)};
    OneArray original(plain, std::as_bytes(std::span(values)));
    OneArray stored(small, bytes);
    OneArray expected(plain, std::as_bytes(std::span(back)));

    PackedView packing_view(original, original);
    packing_view.add(small);
    const Slice of_bytes = dice.slice_of(small.shape);
    CHECK(bytes_in(packing_view, small, of_bytes) == bytes_in(stored, small, of_bytes));
    const Slice of_values = dice.slice_of(shape);
    CHECK(bytes_in(*with_arrays_unpacked(stored), plain, of_values) ==
          bytes_in(expected, plain, of_values));
    CHECK(with_arrays_unpacked(original) == nullptr);
  }
}

TEST_CASE("only a name, a type and a shape that agree make an array a packed one") {
  CHECK(plain_form_of({{"a.b.nf4_of_65"}, DType::uint8, {3, 72}}).value().shape == Shape{3, 65});
  CHECK(!plain_form_of({{"a.b.nf4_of_64"}, DType::uint8, {3, 72}}));
  CHECK(!plain_form_of({{"a.b.nf4_of_65"}, DType::int8, {3, 72}}));
  for (const char* name : {"nf4_of_65", "a.nf4_of_", "a.nf4_of_065", "a.nf4_of_-65", "a.none_of_65",
                           "a_of_65.nf4", "a.nf4_of_99999999999999999999"}) {
    CHECK(!PackedName::parse(name));
  }
}

}  // namespace trainer::sdk
