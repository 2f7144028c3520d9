#include <trainer/sdk/checkpoint/finite.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "storage_testing.h"

namespace trainer::sdk {
namespace {

using namespace testing;

template <class Bits>
bool is_finite(DType dtype, Bits bits) {
  return all_finite(dtype, std::as_bytes(std::span(&bits, 1)));
}

template <class Bits>
int non_finite_patterns(DType dtype) {
  int count = 0;
  for (unsigned bits = 0; bits <= std::numeric_limits<Bits>::max(); ++bits) {
    count += is_finite(dtype, static_cast<Bits>(bits)) ? 0 : 1;
  }
  return count;
}

TEST_CASE("the scan agrees with std::isfinite") {
  std::mt19937_64 random(1);
  int disagreements = 0;
  for (uint32_t top = 0; top <= 0xffff; ++top) {
    const auto single = static_cast<uint32_t>((top << 16) | (random() >> 48));
    const uint64_t wide = (uint64_t{top} << 48) | (random() >> 16);
    disagreements += is_finite(DType::bfloat16, static_cast<uint16_t>(top)) !=
                     std::isfinite(std::bit_cast<float>(top << 16));
    disagreements +=
        is_finite(DType::float32, single) != std::isfinite(std::bit_cast<float>(single));
    disagreements += is_finite(DType::float64, wide) != std::isfinite(std::bit_cast<double>(wide));
  }
  CHECK(disagreements == 0);
}

TEST_CASE("the small formats have as many non-finite patterns as their definitions say") {
  CHECK(non_finite_patterns<uint16_t>(DType::float16) == 2 * 1024);
  CHECK(non_finite_patterns<uint8_t>(DType::float8_e5m2) == 2 * 4);
  CHECK(non_finite_patterns<uint8_t>(DType::float8_e4m3fn) == 2);
  CHECK(non_finite_patterns<uint16_t>(DType::int16) == 0);
  // The largest finite values: 65504, 57344 and 448.
  CHECK(is_finite<uint16_t>(DType::float16, 0x7bff));
  CHECK(is_finite<uint8_t>(DType::float8_e5m2, 0x7b));
  CHECK(is_finite<uint8_t>(DType::float8_e4m3fn, 0x7e));
}

TEST_CASE("one infinity is found wherever it lies") {
  std::vector<float> values(2500, std::numeric_limits<float>::max());
  const auto bytes = std::as_bytes(std::span(values));
  CHECK(all_finite(DType::float32, bytes));
  int missed = 0;
  for (float& value : values) {
    value = -std::numeric_limits<float>::infinity();
    missed += all_finite(DType::float32, bytes);
    value = 1;
  }
  CHECK(missed == 0);
}

TEST_CASE("a non-finite scalar of the state is named") {
  OwnedState state;
  state.tree.scalars[{"optimizer", "product"}] = 1e308;
  CHECK_NOTHROW(require_finite(state.tree));
  state.tree.scalars[{"optimizer", "product"}] = std::nan("");
  CHECK(message_of<Error>([&] { require_finite(state.tree); }) ==
        containing("optimizer/product holds a non-finite number"));
}

}  // namespace
}  // namespace trainer::sdk
