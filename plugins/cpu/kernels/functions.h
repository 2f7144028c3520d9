// Elementary functions of vectors. A NaN stays one, so that a diverging run is noticed.
#pragma once

#include <numbers>

#include "simd.h"

namespace trainer::cpu::TRAINER_ISA {

inline constexpr float log2_e = std::numbers::log2e_v<float>;
inline constexpr float infinity = __builtin_inff();

/// 2^x for x up to 127, within 2e-7 of the result; 0 below about -126.
inline Floats exp2(Floats x) {
#ifdef __AVX512F__
  x = max(splat(-200), x);
  const Floats fraction = _mm512_maskz_reduce_ps(all_lanes, x, _MM_FROUND_NO_EXC);
#else
  // Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
  constexpr float rounder = 0x1.8p23F + 127;
  x = max(splat(-127), x);
  const Floats rounded = x + rounder;
  const Floats fraction = x - (rounded - rounder);
#endif
  // A minimax fit of the relative error on [-0.5, 0.5].
  Floats power = (fraction * 1.32647269e-3F) + 9.67151266e-3F;
  power = (power * fraction) + 5.55073374e-2F;
  power = (power * fraction) + 0.240222421F;
  power = (power * fraction) + 0.693146978F;
  power = (power * fraction) + 1;
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(all_lanes, power, x - fraction);
#else
  return power * reinterpret_cast<Floats>(reinterpret_cast<Words>(rounded) << 23U);
#endif
}

/// For finite x other than 0.
inline Floats reciprocal(Floats x) {
#ifdef __AVX512F__
  const Floats estimate = _mm512_maskz_rcp14_ps(all_lanes, x);
  return estimate + (estimate * (1 - (x * estimate)));
#else
  return 1 / x;
#endif
}

inline Floats sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(all_lanes, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  return Floats{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]),
                __builtin_sqrtf(x[3])};
#endif
}

/// 1 / (1 + 2^x)
inline Floats logistic_of_exponent(Floats x) {
  return reciprocal(1 + exp2(min(splat(125), x)));
}

/// cap tanh(x / cap), within 3e-7 of the cap.
inline Floats soft_cap(Floats x, float cap) {
  return cap - (2 * cap * logistic_of_exponent(x * (2 * log2_e / cap)));
}

/// Its derivative, from its result. It is 0 for a result that a mask has made infinite.
inline Floats soft_cap_slope(Floats capped, float cap) {
  const Floats ratio = capped * (1 / cap);
  return max(Floats{}, 1 - (ratio * ratio));
}

}  // namespace trainer::cpu::TRAINER_ISA
