// Vectorized loads and stores: a pack is as many elements as one instruction moves, held in fp32.
#pragma once

#include <cstdint>
#include <type_traits>

#include <trainer/sdk/ops/dropout_bits.h>

#include "kernels.h"
#include "launch.h"

namespace trainer::cuda {

enum class Bf16 : uint16_t {};
enum class Fp16 : uint16_t {};

__device__ inline float widen(float value) {
  return value;
}

__device__ inline float widen(Bf16 value) {
  return __uint_as_float(static_cast<uint32_t>(value) << 16U);
}

__device__ inline float widen(Fp16 value) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(value)));
}

template <class Element>
__device__ Element narrow(float value) {
  if constexpr (std::is_same_v<Element, Bf16>) {
    return static_cast<Bf16>(__bfloat16_as_ushort(__float2bfloat16_rn(value)));
  } else if constexpr (std::is_same_v<Element, Fp16>) {
    return static_cast<Fp16>(__half_as_ushort(__float2half_rn(value)));
  } else {
    return value;
  }
}

template <int Size>
struct Floats {
  float items[Size];

  __device__ float& operator[](int index) { return items[index]; }
  __device__ float operator[](int index) const { return items[index]; }
};

template <class Element, int Size>
struct alignas(sizeof(Element) * Size < alignment ? sizeof(Element) * Size : alignment) Pack {
  Element items[Size];
};

/// The pack of `element(0)`, `element(1)`, and so on.
template <int Size, class Body>
__device__ Floats<Size> each(Body element) {
  Floats<Size> values;
#pragma unroll
  for (int index = 0; index < Size; ++index) {
    values[index] = element(index);
  }
  return values;
}

template <int Size>
__device__ Floats<Size> operator+(const Floats<Size>& a, const Floats<Size>& b) {
  return each<Size>([&](int i) { return a[i] + b[i]; });
}

template <int Size>
__device__ Floats<Size> operator*(const Floats<Size>& a, const Floats<Size>& b) {
  return each<Size>([&](int i) { return a[i] * b[i]; });
}

template <int Size>
__device__ float sum_of(const Floats<Size>& values) {
  float sum = 0;
#pragma unroll
  for (int index = 0; index < Size; ++index) {
    sum += values[index];
  }
  return sum;
}

template <int Size, class Element>
__device__ Floats<Size> load(const Element* from) {
  const Pack<Element, Size> pack = *reinterpret_cast<const Pack<Element, Size>*>(from);
  return each<Size>([&](int i) { return widen(pack.items[i]); });
}

template <int Size, class Element>
__device__ void store(Element* to, const Floats<Size>& values) {
  Pack<Element, Size> pack;
#pragma unroll
  for (int index = 0; index < Size; ++index) {
    pack.items[index] = narrow<Element>(values[index]);
  }
  // nvcc often splits a plain assignment into narrow stores.
  if constexpr (sizeof pack == sizeof(uint4)) {
    __stwb(reinterpret_cast<uint4*>(to), __builtin_bit_cast(uint4, pack));
  } else if constexpr (sizeof pack == sizeof(uint2)) {
    __stwb(reinterpret_cast<uint2*>(to), __builtin_bit_cast(uint2, pack));
  } else {
    *reinterpret_cast<Pack<Element, Size>*>(to) = pack;
  }
}

/// Applies dropout. `index` is that of the first value within the sequence `row`.
template <int Size>
__device__ Floats<Size> masked(const Floats<Size>& values, const Mask& mask, int64_t row,
                               int64_t index) {
  if (mask.row_keys == nullptr) {
    return values;
  }
  const uint64_t key = static_cast<uint64_t>(mask.row_keys[row]) ^ mask.site_key;
  return each<Size>([&](int i) {
    const bool kept = sdk::dropout_bits(key, static_cast<uint32_t>(index + i)) >= mask.threshold;
    return values[i] * (kept ? mask.scale : 0.0F);
  });
}

constexpr int64_t divide_up(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

__host__ __device__ inline bool is_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % alignment == 0;
}

/// Calls `body` with a value of the type.
template <class Body>
void with_type(Type type, Body body) {
  switch (type) {
    case Type::f32:
      return body(float{});
    case Type::bf16:
      return body(Bf16{});
    case Type::fp16:
      return body(Fp16{});
  }
}

/// Calls `body` with a value of the type, and the size of a pack as a constant: all that fit in
/// `alignment` if that number divides `extents`, and otherwise 1. ORing extents tests all at once.
template <class Body>
void with_packs(Type type, int64_t extents, Body body) {
  with_type(type, [&](auto element) {
    constexpr int size = alignment / sizeof(element);
    if (extents % size == 0) {
      body(element, std::integral_constant<int, size>());
    } else {
      body(element, std::integral_constant<int, 1>());
    }
  });
}

}  // namespace trainer::cuda
