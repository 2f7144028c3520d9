// Reads packed values, as described in the API's packing.h, a vector at a time.
#pragma once

#include <cstddef>

#include "simd.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr int block_vectors = packed_block / lanes;

/// A byte for each lane.
template <bool IsSigned>
Ints load_bytes(const std::byte* from) {
#if defined(__AVX512F__)
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return reinterpret_cast<Ints>(IsSigned ? _mm512_maskz_cvtepi8_epi32(all_lanes, bytes)
                                         : _mm512_maskz_cvtepu8_epi32(all_lanes, bytes));
#elif defined(__AVX2__)
  const __m128i bytes = _mm_loadu_si64(from);
  return reinterpret_cast<Ints>(IsSigned ? _mm256_cvtepi8_epi32(bytes)
                                         : _mm256_cvtepu8_epi32(bytes));
#else
  Ints codes{};
  for (int lane = 0; lane < lanes; ++lane) {
    const int byte = std::to_integer<int>(from[lane]);
    codes[lane] = IsSigned && byte > 127 ? byte - 256 : byte;
  }
  return codes;
#endif
}

/// Only the lowest four bits of each code count.
inline Floats nf4_shares(Ints codes) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(all_lanes, reinterpret_cast<__m512i>(codes),
                                     load(nf4_values.data()));
#elif defined(__AVX2__)
  const auto index = reinterpret_cast<__m256i>(codes);
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(nf4_values.data()), index),
                          _mm256_permutevar8x32_ps(load(nf4_values.data() + lanes), index),
                          reinterpret_cast<Floats>(codes << 28));
#else
  Floats shares{};
  for (int lane = 0; lane < lanes; ++lane) {
    shares[lane] = nf4_values[codes[lane] & 15];
  }
  return shares;
#endif
}

inline float scale_of_block(const std::byte* block) {
  float scale = 0;
  std::memcpy(&scale, block, sizeof scale);
  return scale;
}

/// Of the block's values from `first` on, which `lanes` divides.
template <Packing Kind>
[[gnu::always_inline]] inline Floats shares_in_block(const std::byte* block, uint64_t first) {
  const std::byte* const codes = block + packed_scale_bytes;
  if constexpr (Kind == Packing::nf4) {
    const Ints pairs = load_bytes<false>(codes + (first / 32 * 16) + (first % 16));
    return nf4_shares(pairs >> static_cast<int>(first / 16 % 2 * 4));
  } else {
    const Ints bytes = load_bytes<Kind != Packing::fourth_root8>(codes + first);
    return share_of_code(Kind, __builtin_convertvector(bytes, Floats));
  }
}

/// Serves as a pointer to packed values, of which `load` takes whole vectors.
template <Packing Kind>
struct Packed {
  const std::byte* blocks;
  uint64_t index = 0;

  Packed operator+(int64_t values) const { return {blocks, index + values}; }
};

template <Packing Kind, class Extent = Whole>
[[gnu::always_inline]] inline Floats load(Packed<Kind> from, Extent extent = {}) {
  const std::byte* const block = from.blocks + (from.index / packed_block * block_bytes(Kind));
  return fill_rest(shares_in_block<Kind>(block, from.index % packed_block) * scale_of_block(block),
                   extent, 0);
}

/// As `with_type`, for reading a weight, which may be packed.
template <class Body>
void with_weights(Values values, Body body) {
  const auto* const blocks = static_cast<const std::byte*>(values.data);
  if (values.type == Type::nf4) {
    body(Packed<Packing::nf4>{blocks});
  } else if (values.type == Type::int8) {
    body(Packed<Packing::int8>{blocks});
  } else {
    with_type(values, [&](const auto* elements) { body(elements); });
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
