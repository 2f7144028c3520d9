#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace trainer::mdl {

/// No LZ4 data grows more than this.
constexpr size_t most_lz4_growth = 255;

/// Undoes HDF5's filter 32004. Throws Damage unless that fills `elements` exactly.
void decode_lz4_chunk(std::string_view chunk, std::span<std::byte> elements,
                      std::string_view where);

}  // namespace trainer::mdl
