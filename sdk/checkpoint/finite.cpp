#include <trainer/sdk/checkpoint/finite.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <format>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/staging.h>

namespace trainer::sdk {
namespace {

/// Whether no element has all of `mask`, a run of bits that ends just below the sign. Adding the
/// run's lowest bit to it carries into the sign only then, so the loop needs no comparison.
template <class Bits>
bool none_saturates(std::span<const std::byte> elements, Bits mask) {
  const auto lowest = static_cast<Bits>(mask & (~mask + 1U));
  const auto carries = [&](const std::byte* first, size_t count) {
    Bits seen = 0;
    for (size_t index = 0; index < count; ++index) {
      Bits bits = 0;
      std::memcpy(&bits, first + (index * sizeof(Bits)), sizeof(Bits));
      seen |= static_cast<Bits>((bits & mask) + lowest);
    }
    return (seen >> ((8 * sizeof(Bits)) - 1)) != 0;
  };
  // At -O2, compilers vectorise only loops of a known length.
  constexpr size_t block = 4096;
  for (; elements.size() >= block; elements = elements.subspan(block)) {
    if (carries(elements.data(), block / sizeof(Bits))) {
      return false;
    }
  }
  return !carries(elements.data(), elements.size() / sizeof(Bits));
}

[[noreturn]] void fail_as_diverged(const StatePath& path) {
  throw Error(
      std::format("{} holds a non-finite number, so training has diverged; resume from the last "
                  "checkpoint with a lower learning rate",
                  describe(path)));
}

}  // namespace

bool all_finite(DType dtype, std::span<const std::byte> elements) {
  switch (dtype) {
    case DType::float8_e4m3fn:  // It has no infinity, and its NaN fills the mantissa too.
      return none_saturates<uint8_t>(elements, 0x7f);
    case DType::float8_e5m2:
      return none_saturates<uint8_t>(elements, 0x7c);
    case DType::float16:
      return none_saturates<uint16_t>(elements, 0x7c00);
    case DType::bfloat16:
      return none_saturates<uint16_t>(elements, 0x7f80);
    case DType::float32:
      return none_saturates<uint32_t>(elements, 0x7f80'0000);
    case DType::float64:
      return none_saturates<uint64_t>(elements, 0x7ff0'0000'0000'0000);
    default:
      return true;
  }
}

void require_finite(const StateTree& state) {
  std::vector<const StateArray*> arrays;
  for (const StateArray& array : state.arrays) {
    if (!array.is_duplicate) {
      arrays.push_back(&array);
    }
  }
  for_each_piece(arrays, [](const StateArray& array, size_t offset, size_t size) {
    if (!all_finite(array.dtype, bytes_of(array).subspan(offset, size))) {
      fail_as_diverged(array.path);
    }
  });
  for (const auto& [path, value] : state.scalars) {
    if (value.holds<double>() && !std::isfinite(value.real())) {
      fail_as_diverged(path);
    }
  }
}

}  // namespace trainer::sdk
