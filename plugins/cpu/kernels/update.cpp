// The gradients' squared norms, sum(g²), weighted sums, and AdamW, which in fp32 are all bound by
// memory. AdamW is:
//   g' = multiplier g,  m = β1 m + (1 - β1) g',  v = β2 v + (1 - β2) g'²
//   w = shrink w - step_size m / (inverse_root_correction √v + eps)
#include "../threads.h"
#include "stored.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

// One stream of addresses does not keep a core's memory requests busy, so this reads four.
template <class Element>
float sum_of_squares(const Element* values, int64_t count) {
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

[[gnu::flatten]] void update_piece(const AdamWCall call, const AdamWPiece piece) {
  const auto beta1 = static_cast<float>(call.beta1);
  const auto beta2 = static_cast<float>(call.beta2);
  const auto share1 = static_cast<float>(1 - call.beta1);
  const auto share2 = static_cast<float>(1 - call.beta2);
  for_blocks(piece.weights, [&](const Place place) {
    BlockValues gradients(piece.gradients, place);
    BlockValues means(piece.exp_avg, place);
    BlockValues squares(piece.exp_avg_sq, place);
    BlockValues weights(piece.weights, place);
#pragma GCC unroll 16
    for (int vector = 0; vector < block_vectors; ++vector) {
      const Floats gradient = gradients[vector] * call.gradient_multiplier;
      means[vector] = (means[vector] * beta1) + (gradient * share1);
      squares[vector] = (squares[vector] * beta2) + (gradient * gradient * share2);
      const Floats root = (sqrt(squares[vector]) * call.inverse_root_correction) + call.eps;
      weights[vector] = (weights[vector] * piece.shrink) - (call.step_size * means[vector] / root);
    }
    const BlockNoise noise(piece.noise, place, piece.weights.columns);
    means.store_to(piece.exp_avg, place, noise, sdk::NoiseFor::first_moment);
    squares.store_to(piece.exp_avg_sq, place, noise, sdk::NoiseFor::second_moment);
    weights.store_to(piece.weights, place, noise, sdk::NoiseFor::weight);
  });
}

[[gnu::flatten]] void add_piece(const WeightedSumPiece piece) {
  for_blocks(piece.target, [&](const Place place) {
    BlockValues sums(piece.first, place);
    for (int vector = 0; vector < block_vectors; ++vector) {
      sums[vector] *= piece.first_factor;
    }
    if (piece.second.values.data != nullptr) {
      BlockValues second(piece.second, place);
      for (int vector = 0; vector < block_vectors; ++vector) {
        sums[vector] += second[vector] * piece.second_factor;
      }
    }
    sums.store_to(piece.target, place, {piece.noise, place, piece.target.columns}, piece.use);
  });
}

}  // namespace

void squared_norms(std::span<const Matrix> pieces, float* sums) {
  parallel(std::ssize(pieces), [&](int64_t index) {
    with_f32_or_bf16(pieces[index].values, [&](const auto* values) {
      sums[index] = sum_of_squares(values, pieces[index].columns);
    });
  });
}

void adamw(const AdamWCall& call) {
  parallel(std::ssize(call.pieces), [&](int64_t index) { update_piece(call, call.pieces[index]); });
}

void weighted_sums(std::span<const WeightedSumPiece> pieces) {
  parallel(std::ssize(pieces), [&](int64_t index) { add_piece(pieces[index]); });
}

}  // namespace trainer::cpu::TRAINER_ISA
