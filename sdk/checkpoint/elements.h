// Converts between stored elements and doubles, without LibTorch.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

bool is_real(DType dtype);

/// Decodes elements of any type; a 64-bit integer may be rounded. `values` has room for each
/// element.
void decode(DType dtype, std::span<const std::byte> elements, std::span<double> values);

/// Encodes floats of 16 bits or more, rounding to the nearest and ties to even.
void encode(std::span<const double> values, DType dtype, std::span<std::byte> elements);

/// Reads a scalar, or an array with no axes. Returns nothing unless it is there and finite.
std::optional<double> read_number(CheckpointReader& reader, const StatePath& path);
/// The same, but returns nothing unless the number can be a count of steps or sequences.
std::optional<int64_t> read_count(CheckpointReader& reader, const StatePath& path);

}  // namespace trainer::sdk
