// Vectors of the width that this file is being compiled for. TRAINER_ISA names a namespace for
// each instruction set, so that the linker never swaps one's function for another's.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "../matrix.h"

namespace trainer::cpu::TRAINER_ISA {

#if defined(__AVX512F__)
inline constexpr int lanes = 16;
// GCC warns about an uninitialised value inside the intrinsics that take no mask.
inline constexpr __mmask16 all_lanes = 0xffff;
#elif defined(__AVX2__)
inline constexpr int lanes = 8;
#else
inline constexpr int lanes = 4;
#endif

inline constexpr int64_t line_floats = 16;

using Floats = float __attribute__((vector_size(lanes * 4)));
using Ints = int32_t __attribute__((vector_size(lanes * 4)));
using Words = uint32_t __attribute__((vector_size(lanes * 4)));
using HalfWords = uint16_t __attribute__((vector_size(lanes * 2)));
enum class Bf16 : uint16_t {};
enum class Fp16 : uint16_t {};

inline int64_t min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

inline int64_t max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

inline int64_t divide_up(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

inline int64_t round_up(int64_t count, int64_t size) {
  return divide_up(count, size) * size;
}

/// Equal pieces of at most `most`, as multiples of `unit`.
inline int64_t even_size(int64_t count, int64_t most, int64_t unit) {
  return round_up(divide_up(count, divide_up(count, most)), unit);
}

inline Floats splat(float value) {
  return value - Floats{};
}

/// 0, 1, 2, ...
inline Ints lane_numbers() {
  return []<int... Lane>(std::integer_sequence<int, Lane...>) {
    return Ints{Lane...};
  }(std::make_integer_sequence<int, lanes>());
}

/// How much of a vector is in memory: all of it, or the first lanes. The others load as zeros.
struct Whole {};
struct Part {
  int64_t count;
};

template <class Vector>
Vector load_bits(const void* from, Whole /*extent*/) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
void store_bits(void* to, Vector vector, Whole /*extent*/) {
  std::memcpy(to, &vector, sizeof vector);
}

template <class Vector>
Vector load_bits(const void* from, Part part) {
#ifdef __AVX512F__
  const __mmask16 mask = (1U << part.count) - 1;
  if constexpr (sizeof(Vector) == sizeof(Floats)) {
    return _mm512_maskz_loadu_ps(mask, from);
  } else {
    return reinterpret_cast<Vector>(_mm256_maskz_loadu_epi16(mask, from));
  }
#else
  Vector vector{};
  std::memcpy(&vector, from, part.count * sizeof vector[0]);
  return vector;
#endif
}

template <class Vector>
void store_bits(void* to, Vector vector, Part part) {
#ifdef __AVX512F__
  const __mmask16 mask = (1U << part.count) - 1;
  if constexpr (sizeof(Vector) == sizeof(Floats)) {
    _mm512_mask_storeu_ps(to, mask, vector);
  } else {
    _mm256_mask_storeu_epi16(to, mask, reinterpret_cast<__m256i>(vector));
  }
#else
  std::memcpy(to, &vector, part.count * sizeof vector[0]);
#endif
}

template <class Extent = Whole>
Floats load(const float* from, Extent extent = {}) {
  return load_bits<Floats>(from, extent);
}

/// GCC would convert each half of the vector by itself.
inline Words widened(HalfWords values) {
#if defined(__AVX512F__)
  return reinterpret_cast<Words>(
      _mm512_maskz_cvtepu16_epi32(all_lanes, reinterpret_cast<__m256i>(values)));
#elif defined(__AVX2__)
  return reinterpret_cast<Words>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(values)));
#else
  return __builtin_convertvector(values, Words);
#endif
}

template <class Extent = Whole>
Floats load(const Bf16* from, Extent extent = {}) {
  return reinterpret_cast<Floats>(widened(load_bits<HalfWords>(from, extent)) << 16U);
}

template <class Extent = Whole>
void store(float* to, Floats values, Extent extent = {}) {
  store_bits(to, values, extent);
}

#ifdef __AVX512F__
/// Needs AVX512_BF16, whose instructions are spelt out so that the rest compiles without them.
inline HalfWords rounded_natively(Floats values) {
  HalfWords narrow;
  asm volatile("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(values));
  return narrow;
}
#endif

/// Rounds to the nearest, ties to even.
template <class Extent = Whole>
[[gnu::always_inline]] inline void store(Bf16* to, Floats values, Extent extent = {}) {
#ifdef __AVX512F__
  if (__builtin_cpu_supports("avx512bf16")) [[likely]] {
    return store_bits(to, rounded_natively(values), extent);
  }
#endif
  const auto bits = reinterpret_cast<Words>(values);
  const Words rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
  // Rounding could carry a NaN's bits over into a zero.
  const Words narrow = (bits & 0x7fffffffU) > 0x7f800000U ? Words{} + 0x7fc0U : rounded;
  store_bits(to, __builtin_convertvector(narrow, HalfWords), extent);
}

#ifndef __AVX2__
using Halves = _Float16 __attribute__((vector_size(lanes * 2)));
#endif

template <class Extent = Whole>
Floats load(const Fp16* from, Extent extent = {}) {
  const auto bits = load_bits<HalfWords>(from, extent);
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(all_lanes, reinterpret_cast<__m256i>(bits));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(reinterpret_cast<__m128i>(bits));
#else
  return __builtin_convertvector(reinterpret_cast<Halves>(bits), Floats);
#endif
}

/// What is too large becomes infinite, which loss scaling relies on.
template <class Extent = Whole>
void store(Fp16* to, Floats values, Extent extent = {}) {
#if defined(__AVX512F__)
  const auto narrow = _mm512_maskz_cvtps_ph(all_lanes, values, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
  const auto narrow = _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
#else
  const auto narrow = __builtin_convertvector(values, Halves);
#endif
  store_bits(to, reinterpret_cast<HalfWords>(narrow), extent);
}

/// `values`, with `filler` in the lanes beyond the extent.
inline Floats fill_rest(Floats values, Whole /*extent*/, float /*filler*/) {
  return values;
}

inline Floats fill_rest(Floats values, Part part, float filler) {
  return lane_numbers() < static_cast<int32_t>(part.count) ? values : splat(filler);
}

/// Calls `body(index, extent)` for the vectors that cover `count` elements.
template <class Body>
[[gnu::always_inline]] inline void for_vectors(int64_t count, Body body) {
  int64_t index = 0;
  for (; index + lanes <= count; index += lanes) {
    body(index, Whole{});
  }
  if (index < count) {
    body(index, Part{count - index});
  }
}

/// These call `body` with a pointer of the values' type.
template <class Body>
void with_f32_or_bf16(Values values, Body body) {
  if (values.type == Type::f32) {
    body(static_cast<float*>(values.data));
  } else {
    body(static_cast<Bf16*>(values.data));
  }
}

template <class Body>
void with_type(Values values, Body body) {
  if (values.type == Type::fp16) {
    body(static_cast<Fp16*>(values.data));
  } else {
    with_f32_or_bf16(values, body);
  }
}

/// Casts `values` to the type of `like`, which they are known to have.
template <class Element>
Element* typed_like(const Element* /*like*/, Values values) {
  return static_cast<Element*>(values.data);
}

/// How many rows make a task of an op that is bound by memory.
inline int64_t rows_per_task(int64_t width) {
  constexpr int64_t elements = 4096;
  return divide_up(elements, width);
}

/// Takes lanes from `low` and `high` in turn, starting at lane `First` of each.
template <int First>
Floats interleave(Floats low, Floats high) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(low, high, (First + (Lane / 2) + (Lane % 2 * lanes))...);
  }(std::make_integer_sequence<int, lanes>());
}

/// A square of vectors.
struct Square {
  Floats rows[lanes];

  [[gnu::always_inline]] void transpose() {
#if defined(__AVX2__) && !defined(__AVX512F__)
    // AVX2 has no shuffle of two whole vectors, so the halves come last.
    Floats quads[lanes];
#pragma GCC unroll 2
    for (int row = 0; row < lanes; row += 4) {
      const Floats low = _mm256_unpacklo_ps(rows[row], rows[row + 1]);
      const Floats high = _mm256_unpackhi_ps(rows[row], rows[row + 1]);
      const Floats next_low = _mm256_unpacklo_ps(rows[row + 2], rows[row + 3]);
      const Floats next_high = _mm256_unpackhi_ps(rows[row + 2], rows[row + 3]);
      quads[row] = _mm256_shuffle_ps(low, next_low, 0x44);
      quads[row + 1] = _mm256_shuffle_ps(low, next_low, 0xee);
      quads[row + 2] = _mm256_shuffle_ps(high, next_high, 0x44);
      quads[row + 3] = _mm256_shuffle_ps(high, next_high, 0xee);
    }
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) {
      rows[row] = _mm256_permute2f128_ps(quads[row], quads[row + 4], 0x20);
      rows[row + 4] = _mm256_permute2f128_ps(quads[row], quads[row + 4], 0x31);
    }
#else
#pragma GCC unroll 4
    for (int width = 1; width < lanes; width *= 2) {
      const Square before = *this;
#pragma GCC unroll 8
      for (int row = 0; row < lanes / 2; ++row) {
        rows[2 * row] = interleave<0>(before.rows[row], before.rows[row + (lanes / 2)]);
        rows[(2 * row) + 1] =
            interleave<lanes / 2>(before.rows[row], before.rows[row + (lanes / 2)]);
      }
    }
#endif
  }
};

/// These two give `b` if either is a NaN.
inline Floats max(Floats a, Floats b) {
#ifdef __AVX512F__
  return _mm512_maskz_max_ps(all_lanes, a, b);
#else
  return a > b ? a : b;
#endif
}

inline Floats min(Floats a, Floats b) {
#ifdef __AVX512F__
  return _mm512_maskz_min_ps(all_lanes, a, b);
#else
  return a < b ? a : b;
#endif
}

template <int Distance = lanes / 2, class Combine>
float fold_lanes(Floats values, Combine combine) {
  if constexpr (Distance == 0) {
    return values[0];
  } else {
    const Floats partners = [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      return __builtin_shufflevector(values, values, (Lane ^ Distance)...);
    }(std::make_integer_sequence<int, lanes>());
    return fold_lanes<Distance / 2>(combine(values, partners), combine);
  }
}

inline float sum_of(Floats values) {
  return fold_lanes(values, [](Floats a, Floats b) { return a + b; });
}

// Not unrolled: with several sums, fp32 weights arrive a quarter slower on an EPYC.
template <class Left, class Right>
float dot_product(const Left* left, const Right* right, int64_t count) {
  Floats sums{};
  for_vectors(count, [&](int64_t index, auto extent) {
    sums += load(left + index, extent) * load(right + index, extent);
  });
  return sum_of(sums);
}

inline float max_of(Floats values) {
  return fold_lanes(values, [](Floats a, Floats b) { return max(a, b); });
}

}  // namespace trainer::cpu::TRAINER_ISA
