// Decompresses the chunks of HDF5 datasets that use LZ4.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace trainer::mdl {

/// LZ4 data never expands by more than this factor.
constexpr size_t most_lz4_growth = 255;

/// Undoes HDF5's filter 32004. Throws Damage unless that fills `elements` exactly.
void decode_lz4_chunk(std::string_view chunk, std::span<std::byte> elements,
                      std::string_view where);

}  // namespace trainer::mdl
