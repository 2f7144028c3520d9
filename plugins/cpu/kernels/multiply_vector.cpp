// One token's product. It uses each weight once, so packing would only add to the memory's work.
#include "../threads.h"
#include "simd.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

// One core reads faster from several places at once.
constexpr int streams = 4;

// For `Streams` outputs that are `apart` from each other.
template <int Streams>
void dot_products(const Product& product, int64_t first, int64_t apart) {
  const auto* const input = static_cast<const float*>(product.left.values.data);
  const int64_t step = product.right.column_step;
  const float* const weights =
      static_cast<const float*>(product.right.values.data) + (first * step);
  Floats sums[Streams] = {};
  for_vectors(product.left.columns, [&](int64_t index, auto extent) {
    const Floats factors = load(input + index, extent);
#pragma GCC unroll 8
    for (int stream = 0; stream < Streams; ++stream) {
      sums[stream] += factors * load(weights + (stream * apart * step) + index, extent);
    }
  });
  for (int stream = 0; stream < Streams; ++stream) {
    const int64_t output = first + (stream * apart);
    static_cast<float*>(product.result.values.data)[output] =
        sum_of(sums[stream]) + (product.bias != nullptr ? product.bias[output] : 0);
  }
}

}  // namespace

void multiply_vector(const Product& product) {
  constexpr int64_t weights_per_task = int64_t{1} << 16U;
  const int64_t outputs_per_task =
      round_up(divide_up(weights_per_task, product.left.columns), streams);
  parallel_ranges(product.result.columns, outputs_per_task, [&](int64_t first, int64_t end) {
    const int64_t apart = (end - first) / streams;
    for (int64_t output = first; output < first + apart; ++output) {
      dot_products<streams>(product, output, apart);
    }
    for (int64_t output = first + (streams * apart); output < end; ++output) {
      dot_products<1>(product, output, 0);
    }
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
