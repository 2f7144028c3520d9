// The matmul of one token: y = x W + bias, for x [1, K] and a column-major W [K, N]. Each weight is
// used once, so it is read in place, and not copied into panels.
#include "../memory_pool.h"
#include "../threads.h"
#include "packed.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {

// `input` is filled up with zeros to whole blocks. A block's scale multiplies its sum, once.
template <Packing Kind>
float dot_product(const float* input, Packed<Kind> weights, int64_t count) {
  constexpr int64_t bytes_ahead = 2048;
  const std::byte* block = weights.blocks + (weights.index / packed_block * block_bytes(Kind));
  Floats sums{};
  for (int64_t first = 0; first < count; first += packed_block, block += block_bytes(Kind)) {
    __builtin_prefetch(block + bytes_ahead);
    Floats of_block = shares_in_block<Kind>(block, 0) * load(input + first);
#pragma GCC unroll 16
    for (int offset = lanes; offset < packed_block; offset += lanes) {
      of_block += shares_in_block<Kind>(block, offset) * load(input + first + offset);
    }
    sums += of_block * scale_of_block(block);
  }
  return sum_of(sums);
}

void multiply_vector(const Matmul& matmul) {
  constexpr int64_t weights_per_task = int64_t{1} << 16U;
  const int64_t inputs = matmul.left.columns;
  const Buffer widened(round_up(inputs, packed_block) * sizeof(float));
  std::memset(widened.as<float>(), 0, widened.bytes());
  convert(matmul.left, {{widened.as<float>()}, 1, inputs, inputs});
  with_type(matmul.result.values, [&](auto* result) {
    with_weights(matmul.right.values, [&](auto weights) {
      const auto compute = [&](int64_t first, int64_t end) {
        for (int64_t output = first; output < end; ++output) {
          const float sum = dot_product(widened.as<const float>(),
                                        weights + (output * matmul.right.column_step), inputs);
          const float bias = matmul.bias != nullptr ? matmul.bias[output] : 0;
          store(result + output, splat(sum + bias), Part{1});
        }
      };
      parallel_ranges(matmul.result.columns, divide_up(weights_per_task, inputs), compute);
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
