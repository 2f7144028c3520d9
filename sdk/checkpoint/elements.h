// The values of stored elements, without LibTorch.
#pragma once

#include <cstddef>
#include <span>

#include <trainer/api/state.h>

namespace trainer::sdk {

TRAINER_API bool is_real(DType dtype);

/// Of any type; an integer of 64 bits may be rounded. `values` has room for each element.
TRAINER_API void decode(DType dtype, std::span<const std::byte> elements, std::span<double> values);

/// Into reals of 16 bits or more, rounded to the nearest, and to the even one in a tie.
TRAINER_API void encode(std::span<const double> values, DType dtype, std::span<std::byte> elements);

}  // namespace trainer::sdk
