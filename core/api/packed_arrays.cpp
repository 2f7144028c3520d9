#include <trainer/api/packed_arrays.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <format>

namespace trainer {
namespace {

constexpr std::array<std::string_view, 5> packing_names{"none", "nf4", "int8", "root8",
                                                        "fourth_root8"};
constexpr std::string_view before_columns = "_of_";

// The loops have a fixed length and no branch, so that the compiler vectorizes them.
using Block = std::array<float, packed_block>;
using Codes = std::array<int32_t, packed_block>;

float largest_magnitude(const Block& block) {
  int32_t largest = 0;
  for (const float value : block) {
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);  // A NaN is largest.
  }
  return std::bit_cast<float>(largest);
}

Codes nf4_codes(const Block& shares) {
  Codes codes{};
  for (size_t code = 1; code < nf4_values.size(); ++code) {
    const float bound = (nf4_values[code - 1] + nf4_values[code]) / 2;
    for (size_t index = 0; index < shares.size(); ++index) {
      codes[index] += shares[index] > bound ? 1 : 0;
    }
  }
  return codes;
}

Codes byte_codes(Packing packing, Block shares) {
  if (packing != Packing::int8) {
    for (float& share : shares) {
      const float root = std::sqrt(std::abs(share));
      share = packing == Packing::root8 ? std::copysign(root, share)
                                        : std::max(std::sqrt(root), share > 0 ? 1 / 255.0F : 0);
    }
  }
  // Adding this leaves the nearest integer in the lowest bits.
  constexpr float rounder = 0x1.8p23F;
  Codes codes;
  for (size_t index = 0; index < shares.size(); ++index) {
    codes[index] = std::bit_cast<int32_t>((shares[index] * levels_of(packing)) + rounder);
  }
  return codes;
}

void pack_block(Packing packing, Block block, std::byte* to) {
  const float scale = largest_magnitude(block);
  std::memcpy(to, &scale, sizeof scale);
  to += sizeof scale;
  const float inverse = 1 / std::max(scale, least_packed_scale);
  for (float& value : block) {
    value *= inverse;
  }
  const Codes codes = packing == Packing::nf4 ? nf4_codes(block) : byte_codes(packing, block);
  for (int64_t byte = 0; byte < block_bytes(packing) - packed_scale_bytes; ++byte) {
    const int64_t low = byte + (byte / 16 * 16);
    to[byte] = static_cast<std::byte>(packing == Packing::nf4 ? codes[low] | (codes[low + 16] << 4)
                                                              : codes[byte]);
  }
}

}  // namespace

std::string_view name_of(Packing packing) {
  return packing_names.at(static_cast<size_t>(packing));
}

Packing packing_named(std::string_view name) {
  const auto* const found = std::ranges::find(packing_names, name);
  return found == packing_names.end() ? Packing::none
                                      : static_cast<Packing>(found - packing_names.begin());
}

Shape packed(Shape shape, Packing packing) {
  if (packing != Packing::none) {
    shape.back() = packed_bytes(packing, shape.back());
  }
  return shape;
}

Slice packed(Slice slice, Packing packing) {
  return {packed(std::move(slice.start), packing), packed(std::move(slice.extent), packing)};
}

std::optional<PackedName> PackedName::parse(std::string_view key) {
  const size_t dot = key.rfind('.');
  const size_t mark = key.rfind(before_columns);
  if (dot == std::string_view::npos || mark == std::string_view::npos || mark < dot) {
    return std::nullopt;
  }
  PackedName parsed{std::string(key.substr(0, dot)),
                    packing_named(key.substr(dot + 1, mark - dot - 1))};
  const std::string digits(key.substr(mark + before_columns.size()));
  int32_t columns = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), columns);
  parsed.columns = columns;
  return parsed.packing != Packing::none && columns > 0 && parsed.key() == key
             ? std::optional(parsed)
             : std::nullopt;
}

std::string PackedName::key() const {
  return packing == Packing::none
             ? name
             : std::format("{}.{}{}{}", name, name_of(packing), before_columns, columns);
}

std::array<float, 256> shares_of_codes(Packing packing) {
  std::array<float, 256> shares{};
  for (int byte = 0; byte < std::ssize(shares); ++byte) {
    const int code = packing == Packing::fourth_root8 || byte < 128 ? byte : byte - 256;
    shares.at(byte) = packing == Packing::nf4 ? nf4_values.at(byte % 16)
                                              : share_of_code(packing, static_cast<float>(code));
  }
  return shares;
}

void pack_rows(Packing packing, std::span<const float> values, int64_t columns, std::byte* rows) {
  for (; !values.empty(); values = values.subspan(columns)) {
    for (int64_t first = 0; first < columns; first += packed_block, rows += block_bytes(packing)) {
      Block block{};
      std::copy_n(&values[first], std::min(packed_block, columns - first), block.begin());
      pack_block(packing, block, rows);
    }
  }
}

void unpack_rows(Packing packing, const std::byte* rows, int64_t columns, std::span<float> values) {
  const std::array<float, 256> shares = shares_of_codes(packing);
  for (; !values.empty(); values = values.subspan(columns)) {
    for (int64_t first = 0; first < columns; first += packed_block, rows += block_bytes(packing)) {
      float scale = 0;
      std::memcpy(&scale, rows, sizeof scale);
      const std::byte* const codes = rows + sizeof scale;
      for (int64_t index = 0; index < std::min(packed_block, columns - first); ++index) {
        const std::byte code = packing == Packing::nf4
                                   ? codes[(index / 32 * 16) + (index % 16)] >> (index / 16 % 2 * 4)
                                   : codes[index];
        values[first + index] = shares[std::to_integer<size_t>(code)] * scale;
      }
    }
  }
}

}  // namespace trainer
