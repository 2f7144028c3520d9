// The shapes, names and rows of packed arrays; packing.h describes the formats.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <trainer/api/packing.h>
#include <trainer/api/state.h>

namespace trainer {

std::string_view name_of(Packing packing);
/// `none` for any other name.
Packing packing_named(std::string_view name);

/// With the last axis counted in bytes. A slice must begin at a block. `none` changes nothing.
Shape packed(Shape shape, Packing packing);
Slice packed(Slice slice, Packing packing);

/// The last key of a packed array's path says how to read it: "up_proj.weight.nf4_of_576".
struct PackedName {
  std::string name;
  Packing packing = Packing::none;
  int64_t columns = 0;

  /// Nothing for the name of an ordinary array.
  static std::optional<PackedName> parse(std::string_view key);
  /// `name` itself, if there is no packing.
  std::string key() const;
};

/// For each byte, the share of a block's largest magnitude that it stands for. nf4 has 16 codes.
std::array<float, 256> shares_of_codes(Packing packing);

/// Rounds to the nearest code. A value that is not finite makes its whole block so.
void pack_rows(Packing packing, std::span<const float> values, int64_t columns, std::byte* rows);
void unpack_rows(Packing packing, const std::byte* rows, int64_t columns, std::span<float> values);

}  // namespace trainer
