// The matmul of one token: y = x W, plus a bias or the old y, for x [1, K] and a column-major W [K,
// N]. Each weight is used once, so it is read in place, and not copied into panels.
#include "../memory_pool.h"
#include "../threads.h"
#include "slots.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

constexpr int64_t bytes_ahead = 2048;

// `input` is filled up with zeros to whole blocks. A block's scale multiplies its sum, once.
template <Packing Kind, class Multiply>
[[gnu::always_inline]] inline float sum_of_blocks(Packed<Kind> weights, int64_t count,
                                                  Multiply multiply_block) {
  const std::byte* block = weights.blocks + (weights.index / packed_block * block_bytes(Kind));
  Floats sums{};
  for (int64_t first = 0; first < count; first += packed_block, block += block_bytes(Kind)) {
    __builtin_prefetch(block + bytes_ahead);
    sums += multiply_block(block, first) * scale_of_block(block);
  }
  return sum_of(sums);
}

template <class Element>
float row_times(const Element* weights, const float* input, int64_t count) {
  return dot_product(input, weights, count);
}

template <Packing Kind>
float row_times(Packed<Kind> weights, const float* input, int64_t count) {
  return sum_of_blocks(weights, count, [=](const std::byte* block, int64_t first) {
    Floats sums = shares_in_block<Kind>(block, 0) * load(input + first);
#pragma GCC unroll 16
    for (int offset = lanes; offset < packed_block; offset += lanes) {
      sums += shares_in_block<Kind>(block, offset) * load(input + first + offset);
    }
    return sums;
  });
}

/// `row_sum(output)` gives each element of the result.
template <class RowSum>
[[gnu::flatten]] void fill_result(const Matmul& matmul, RowSum row_sum) {
  constexpr int64_t weights_per_task = int64_t{1} << 16U;
  with_type(matmul.result.values, [&](auto* result) {
    const auto compute = [&](int64_t first, int64_t end) {
      for_vectors(end - first, [&](int64_t index, auto extent) {
        const int64_t output = first + index;
        float sums[lanes] = {};
        for (int64_t lane = 0; lane < min(lanes, end - output); ++lane) {
          sums[lane] = row_sum(output + lane);
        }
        const Floats addend = matmul.accumulate        ? load(result + output, extent)
                              : matmul.bias != nullptr ? load(matmul.bias + output, extent)
                                                       : Floats{};
        store(result + output, load(sums) + addend, extent);
      });
    };
    parallel_ranges(matmul.result.columns,
                    round_up(divide_up(weights_per_task, matmul.left.columns), lanes), compute);
  });
}

#ifdef __AVX512F__
// Unpacking nf4 takes longer than reading it, and in bf16 needs half the instructions. A block's
// low nibbles hold its first and third quarter, so `input` is reordered in place to match.
void multiply_nf4_in_bf16(const Matmul& matmul, float* input) {
  const int64_t count = matmul.left.columns;
  for (int64_t first = 0; first < count; first += packed_block) {
    const float* const from = input + first;
    const Floats low = Pairs::rounded(load(from), load(from + (2 * lanes)));
    const Floats high = Pairs::rounded(load(from + lanes), load(from + (3 * lanes)));
    store(input + (first / 2), low);
    store(input + (first / 2) + lanes, high);
  }
  const Floats table = Pairs::rounded(load(nf4_values.data()), load(nf4_values.data()));
  const auto shares = [table](__m512i codes) {
    return reinterpret_cast<Floats>(
        _mm512_maskz_permutexvar_epi16(~0U, codes, reinterpret_cast<__m512i>(table)));
  };
  const auto multiply_block = [=](const std::byte* block, int64_t first) {
    const __m512i codes = _mm512_maskz_cvtepu8_epi16(
        ~0U, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(block + packed_scale_bytes)));
    return Pairs::add(Pairs::add(Floats{}, shares(codes), load(input + (first / 2))),
                      shares(_mm512_maskz_srli_epi16(~0U, codes, 4)),
                      load(input + (first / 2) + lanes));
  };
  const Packed<Packing::nf4> weights{static_cast<const std::byte*>(matmul.right.values.data)};
  fill_result(matmul, [=, step = matmul.right.column_step](int64_t output) {
    return sum_of_blocks(weights + (output * step), count, multiply_block);
  });
}
#endif

}  // namespace

void multiply_vector(const Matmul& matmul) {
  const int64_t inputs = matmul.left.columns;
  const Buffer widened(round_up(inputs, packed_block) * sizeof(float));
  auto* const input = widened.as<float>();
  std::memset(input, 0, widened.bytes());
  convert(matmul.left, {{input}, 1, inputs, inputs});
#ifdef __AVX512F__
  if (matmul.right.values.type == Type::nf4 && matmul.left.values.type == Type::bf16 &&
      __builtin_cpu_supports("avx512bf16")) {
    return multiply_nf4_in_bf16(matmul, input);
  }
#endif
  with_weights(matmul.right.values, [&](auto weights) {
    fill_result(matmul, [=, step = matmul.right.column_step](int64_t output) {
      return row_times(weights + (output * step), input, inputs);
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
