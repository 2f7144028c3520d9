#include <trainer/sdk/checkpoint/elements.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <stdexcept>

namespace trainer::sdk {
namespace {

template <class Stored, class Convert = std::identity>
void decode_as(std::span<const std::byte> elements, std::span<double> values,
               Convert convert = {}) {
  for (size_t index = 0; index < values.size(); ++index) {
    Stored stored{};
    std::memcpy(&stored, &elements[index * sizeof(Stored)], sizeof(Stored));
    values[index] = static_cast<double>(convert(stored));
  }
}

template <class Convert>
void encode_with(std::span<const double> values, std::span<std::byte> elements, Convert convert) {
  for (size_t index = 0; index < values.size(); ++index) {
    const auto stored = convert(values[index]);
    std::memcpy(&elements[index * sizeof(stored)], &stored, sizeof(stored));
  }
}

double from_e4m3(uint8_t bits) {
  const unsigned exponent = (bits >> 3U) & 0xfU;
  const unsigned mantissa = bits & 7U;
  const double size = (bits & 0x7fU) == 0x7fU ? std::numeric_limits<double>::quiet_NaN()
                      : exponent == 0 ? std::ldexp(mantissa, -9)
                                      : std::ldexp(8 + mantissa, static_cast<int>(exponent) - 10);
  return (bits & 0x80U) != 0 ? -size : size;
}

uint16_t to_bfloat16(double value) {
  constexpr uint16_t not_a_number = 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::isnan(value) ? not_a_number : (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
}

}  // namespace

bool is_real(DType dtype) {
  return dtype >= DType::float8_e4m3fn;
}

void decode(DType dtype, std::span<const std::byte> elements, std::span<double> values) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8:
      return decode_as<uint8_t>(elements, values);
    case DType::int8:
      return decode_as<int8_t>(elements, values);
    case DType::int16:
      return decode_as<int16_t>(elements, values);
    case DType::int32:
      return decode_as<int32_t>(elements, values);
    case DType::int64:
      return decode_as<int64_t>(elements, values);
    case DType::uint16:
      return decode_as<uint16_t>(elements, values);
    case DType::uint32:
      return decode_as<uint32_t>(elements, values);
    case DType::uint64:
      return decode_as<uint64_t>(elements, values);
    case DType::float8_e4m3fn:
      return decode_as<uint8_t>(elements, values, from_e4m3);
    case DType::float8_e5m2:  // The upper half of a float16.
      return decode_as<uint8_t>(elements, values, [](unsigned bits) {
        return std::bit_cast<_Float16>(static_cast<uint16_t>(bits << 8U));
      });
    case DType::float16:
      return decode_as<_Float16>(elements, values);
    case DType::bfloat16:
      return decode_as<uint16_t>(elements, values,
                                 [](uint32_t bits) { return std::bit_cast<float>(bits << 16U); });
    case DType::float32:
      return decode_as<float>(elements, values);
    case DType::float64:
      return decode_as<double>(elements, values);
  }
}

void encode(std::span<const double> values, DType dtype, std::span<std::byte> elements) {
  switch (dtype) {
    case DType::float16:
      return encode_with(values, elements, [](double real) { return static_cast<_Float16>(real); });
    case DType::bfloat16:
      return encode_with(values, elements, to_bfloat16);
    case DType::float32:
      return encode_with(values, elements, [](double real) { return static_cast<float>(real); });
    case DType::float64:
      return encode_with(values, elements, [](double real) { return real; });
    default:
      throw std::invalid_argument("floats cannot be encoded as " + std::string(name_of(dtype)));
  }
}

std::optional<double> read_number(CheckpointReader& reader, const StatePath& path) {
  double number = NAN;
  if (const auto scalar = reader.scalars().find(path); scalar != reader.scalars().end()) {
    const Value& value = scalar->second;
    number = value.holds<int64_t>() || value.holds<double>() ? value.real() : NAN;
  } else if (const auto array = std::ranges::find(reader.arrays(), path, &StoredArray::path);
             array != reader.arrays().end() && array->shape.empty()) {
    std::vector<std::byte> element(size_of(array->dtype));
    reader.read(path, {}, element);
    decode(array->dtype, element, {&number, 1});
  }
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> read_count(CheckpointReader& reader, const StatePath& path) {
  const double number = read_number(reader, path).value_or(-1);
  return number >= 0 && number < 0x1p53 ? std::optional(static_cast<int64_t>(number))
                                        : std::nullopt;
}

}  // namespace trainer::sdk
