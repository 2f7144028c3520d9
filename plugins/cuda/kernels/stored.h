// Loads and stores what an optimizer keeps, in any of its formats. A warp takes a block of a row,
// and each lane two of its values, so that a few shuffles find the block's largest magnitude.
#pragma once

#include <cmath>

#include "reduce.h"

namespace trainer::cuda {

inline constexpr int lane_values = packed_block / warp_size;
inline constexpr int stored_threads = 256;
using LaneValues = Floats<lane_values>;

inline Grid grid_for(const StoredRows& shape) {
  constexpr int64_t blocks_per_warp = 4;
  const int64_t blocks = shape.rows * divide_up(shape.columns, packed_block);
  return {divide_up(blocks, blocks_per_warp * stored_threads / warp_size), 1, stored_threads};
}

class StoredBlock {
 public:
  __device__ StoredBlock(const StoredRows& shape, int64_t number)
      : number_(number), has_noise_(shape.count != nullptr) {
    const int64_t across = divide_up(shape.columns, packed_block);
    const int64_t column = (number % across * packed_block) + lane();
    first_ = (number / across * shape.columns) + column;
    present_ = static_cast<int>(divide_up(shape.columns - column, warp_size));
    const uint64_t key = has_noise_ ? sdk::noise_key(shape.key, *shape.count) : 0;
#pragma unroll
    for (int i = 0; i < lane_values; ++i) {
      bits_[i] =
          sdk::dropout_bits(key, static_cast<uint32_t>(shape.first + first_ + (i * warp_size)));
    }
  }

  /// The values past the row's end are zeros.
  __device__ LaneValues load_from(const Stored& from) const {
    return each<lane_values>([&](int i) {
      if (i >= present_) {
        return 0.0F;
      }
      if (from.packing == Packing::none) {
        const int64_t index = first_ + (i * warp_size);
        return from.type == Type::f32 ? static_cast<const float*>(from.data)[index]
                                      : widen(static_cast<const Bf16*>(from.data)[index]);
      }
      const uint8_t byte = code_in(from, i);
      const auto code = static_cast<float>(
          from.packing == Packing::root8 ? static_cast<int8_t>(byte) : int{byte});
      return share_of_code(from.packing, code) * scale_in(from);
    });
  }

  /// All lanes call it, after their loads: the shuffles keep a new scale from a lane that is
  /// behind.
  __device__ void store_to(const Stored& to, const LaneValues& values, sdk::NoiseFor use) const {
    if (to.packing != Packing::none) {
      pack(to, values, use);
      return;
    }
#pragma unroll
    for (int i = 0; i < lane_values; ++i) {
      const int64_t index = first_ + (i * warp_size);
      if (i < present_ && to.type == Type::f32) {
        static_cast<float*>(to.data)[index] = values[i];
      } else if (i < present_) {
        const uint32_t noisy =
            __builtin_bit_cast(uint32_t, values[i]) + sdk::noise_in(bits_[i], use);
        // The noise could carry a NaN's bits over into a zero.
        static_cast<Bf16*>(to.data)[index] = has_noise_ && fabsf(values[i]) <= FLT_MAX
                                                 ? static_cast<Bf16>(noisy >> 16U)
                                                 : narrow<Bf16>(values[i]);
      }
    }
  }

 private:
  __device__ static int lane() { return static_cast<int>(threadIdx.x % warp_size); }
  __device__ uint8_t* block_in(const Stored& stored) const {
    return static_cast<uint8_t*>(stored.data) + (number_ * block_bytes(Packing::root8));
  }
  __device__ float& scale_in(const Stored& stored) const {
    return *reinterpret_cast<float*>(block_in(stored));
  }
  __device__ uint8_t& code_in(const Stored& stored, int i) const {
    return block_in(stored)[packed_scale_bytes + lane() + (i * warp_size)];
  }

  __device__ void pack(const Stored& to, const LaneValues& values, sdk::NoiseFor use) const {
    const float mine = fmaxf(magnitude_of(values[0]), magnitude_of(values[1]));
    const float scale =
        reduce_warp(Floats<1>{mine}, [](float a, float b) { return fmaxf(a, b); })[0];
    if (lane() == 0) {
      scale_in(to) = scale;
    }
    const float inverse = 1 / fmaxf(scale, least_packed_scale);
    const float levels = levels_of(to.packing);
#pragma unroll
    for (int i = 0; i < lane_values; ++i) {
      const float root = sqrtf(fabsf(values[i]) * inverse);
      const float chance = static_cast<float>(sdk::noise_in(bits_[i], use)) * 0x1p-16F;
      const bool is_signed = to.packing == Packing::root8;
      const int code =
          static_cast<int>(fminf(((is_signed ? root : sqrtf(root)) * levels) + chance, levels));
      const int at_least_one = code == 0 && values[i] > 0 ? 1 : code;
      code_in(to, i) =
          static_cast<uint8_t>(is_signed ? (values[i] < 0 ? -code : code) : at_least_one);
    }
  }

  int64_t number_;
  bool has_noise_;
  /// The index of this lane's first value, and how many of its values are within the row.
  int64_t first_;
  int present_;
  uint32_t bits_[lane_values];
};

/// Calls `body(block)` for the blocks of this warp.
template <class Body>
__device__ void for_stored_blocks(const StoredRows& shape, Body body) {
  constexpr int64_t warps = stored_threads / warp_size;
  const int64_t blocks = shape.rows * divide_up(shape.columns, packed_block);
  for (int64_t number = (blockIdx.x * warps) + (threadIdx.x / warp_size); number < blocks;
       number += gridDim.x * warps) {
    body(StoredBlock(shape, number));
  }
}

}  // namespace trainer::cuda
