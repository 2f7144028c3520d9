// The values of stored elements, without LibTorch.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

bool is_real(DType dtype);

/// Of any type; an integer of 64 bits may be rounded. `values` has room for each element.
void decode(DType dtype, std::span<const std::byte> elements, std::span<double> values);

/// Into reals of 16 bits or more, rounded to the nearest, and to the even one in a tie.
void encode(std::span<const double> values, DType dtype, std::span<std::byte> elements);

/// A scalar, or an array with no axes. Nothing unless it is there, and finite.
std::optional<double> read_number(CheckpointReader& reader, const StatePath& path);
/// Nothing unless that number can count steps or rows.
std::optional<int64_t> read_count(CheckpointReader& reader, const StatePath& path);

}  // namespace trainer::sdk
