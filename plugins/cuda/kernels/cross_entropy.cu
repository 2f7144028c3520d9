// Softmax and cross-entropy of the logits z, [BT, V]:
//   loss = weight (log(sum(exp(z))) - z[target]),  dz = dloss weight (softmax(z) - onehot(target))
// A block takes a token. It reads the logits twice, the second time mostly from the L2 cache.
#include "reduce.h"

namespace trainer::cuda {
namespace {

constexpr int most_threads = 1024;

template <class Element, int Size>
__global__ __launch_bounds__(most_threads) void cross_entropy_kernel(CrossEntropyCall call) {
  const int64_t token = blockIdx.x;
  Element* const logits = static_cast<Element*>(call.logits) + (token * call.columns);
  const auto target = static_cast<int>(call.targets[token]);
  const float target_logit = widen(logits[target]);
  const int first = threadIdx.x * Size;
  const int step = blockDim.x * Size;
  const auto logits_at = [&](int column) {
    const Floats<Size> values = load<Size>(logits + column);
    if (column + Size <= call.vocabulary) {
      return values;
    }
    return each<Size>([&](int i) { return column + i < call.vocabulary ? values[i] : -INFINITY; });
  };

  // Finite, since a thread may see no logit and infinity minus itself is a NaN.
  float largest = -FLT_MAX;
  float sum = 0;
  float rivals = 0;
  for (int column = first; column < call.columns; column += step) {
    const Floats<Size> values = logits_at(column);
    const float before = largest;
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      largest = fmaxf(largest, values[i]);
    }
    sum = (sum * __expf(before - largest)) +
          sum_of(each<Size>([&](int i) { return __expf(values[i] - largest); }));
    if (call.correct != nullptr) {
      rivals += sum_of(each<Size>([&](int i) {
        const bool wins =
            column + i < target ? values[i] >= target_logit : values[i] > target_logit;
        return wins ? 1.0F : 0.0F;
      }));
    }
  }
  const float overall = block_max(largest);
  const Floats<2> totals = block_sums(Floats<2>{{sum * __expf(largest - overall), rivals}});
  const float weight = call.weights[token];
  if (threadIdx.x == 0) {
    call.losses[token] = weight * (logf(totals[0]) + (overall - target_logit));
    if (call.correct != nullptr) {
      call.correct[token] = totals[1] == 0 ? weight : 0;
    }
  }
  if (call.loss_gradient == nullptr) {
    return;
  }

  const float gradient = *call.loss_gradient * weight;
  const float scale = gradient / totals[0];
  for (int column = first; column < call.columns; column += step) {
    const Floats<Size> values = logits_at(column);
    store(logits + column, each<Size>([&](int i) {
            return (__expf(values[i] - overall) * scale) - (column + i == target ? gradient : 0);
          }));
  }
}

}  // namespace

void cross_entropy(const CrossEntropyCall& call) {
  with_packs(call.type, call.columns, [&](auto element, auto size) {
    constexpr int pack_size = decltype(size)::value;
    launch(cross_entropy_kernel<decltype(element), pack_size>,
           {call.tokens, 1, threads_for(call.columns, int64_t{4} * pack_size, most_threads)}, call);
  });
}

}  // namespace trainer::cuda
