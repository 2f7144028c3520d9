// The gradients' squared norms, sum(g²), weighted sums, and AdamW, all over flat arrays and bound
// by memory. AdamW is:
//   g' = multiplier g,  m = β1 m + (1 - β1) g',  v = β2 v + (1 - β2) g'²
//   w = shrink w - step_size m / (inverse_root_correction √v + eps)
#include "../threads.h"
#include "functions.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

// One stream of addresses does not keep a core's memory requests busy, so this reads four.
float sum_of_squares(const float* values, int64_t count) {
  constexpr int streams = 4;
  const int64_t length = count / (streams * lanes) * lanes;
  Floats sums[streams] = {};
  for (int64_t index = 0; index < length; index += lanes) {
#pragma GCC unroll 4
    for (int stream = 0; stream < streams; ++stream) {
      const Floats vector = load(values + (stream * length) + index);
      sums[stream] += vector * vector;
    }
  }
  for_vectors(count - (streams * length), [&](int64_t index, auto extent) {
    const Floats vector = load(values + (streams * length) + index, extent);
    sums[0] += vector * vector;
  });
  return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

void update_piece(const AdamWCall call, const AdamWPiece piece) {
  const auto beta1 = static_cast<float>(call.beta1);
  const auto beta2 = static_cast<float>(call.beta2);
  const auto share1 = static_cast<float>(1 - call.beta1);
  const auto share2 = static_cast<float>(1 - call.beta2);
  for_vectors(piece.count, [=](int64_t index, auto extent) {
    const Floats gradient = load(piece.gradients + index, extent) * call.gradient_multiplier;
    const Floats mean = (load(piece.exp_avg + index, extent) * beta1) + (gradient * share1);
    const Floats square =
        (load(piece.exp_avg_sq + index, extent) * beta2) + (gradient * gradient * share2);
    const Floats weight = load(piece.weights + index, extent) * piece.shrink;
    const Floats root = (sqrt(square) * call.inverse_root_correction) + call.eps;
    store(piece.exp_avg + index, mean, extent);
    store(piece.exp_avg_sq + index, square, extent);
    store(piece.weights + index, weight - (call.step_size * mean / root), extent);
  });
}

}  // namespace

void squared_norms(std::span<const std::span<const float>> pieces, float* sums) {
  parallel(static_cast<int64_t>(pieces.size()), [&](int64_t index) {
    sums[index] = sum_of_squares(pieces[index].data(), static_cast<int64_t>(pieces[index].size()));
  });
}

void adamw(const AdamWCall& call) {
  parallel(static_cast<int64_t>(call.pieces.size()),
           [&](int64_t index) { update_piece(call, call.pieces[index]); });
}

void weighted_sums(std::span<const WeightedSumPiece> pieces) {
  parallel(std::ssize(pieces), [&](int64_t number) {
    const WeightedSumPiece piece = pieces[number];
    with_f32_or_bf16(piece.target, [=](auto* target) {
      with_f32_or_bf16(piece.first, [=](const auto* first) {
        with_f32_or_bf16(piece.second, [=](const auto* second) {
          for_vectors(piece.count, [=](int64_t index, auto extent) {
            store(target + index,
                  (load(first + index, extent) * piece.first_factor) +
                      (load(second + index, extent) * piece.second_factor),
                  extent);
          });
        });
      });
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
