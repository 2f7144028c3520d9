// Softmax and cross-entropy of the logits z, [BT, V]:
//   loss = weight (log(sum(exp(z))) - z[target]),  dz = dloss weight (softmax(z) - onehot(target))
// Under a soft cap, z is the capped logit, and dz is multiplied by the cap's slope.
// A block takes a token.
#include "reduce.h"

namespace trainer::cuda {
namespace {

constexpr int most_threads = 1024;

template <int Size, class Element>
__device__ Floats<Size> load_logits(const Element* logits, int column, int vocabulary) {
  const Floats<Size> values = load<Size>(logits + column);
  if (column + Size <= vocabulary) {
    return values;
  }
  return each<Size>([&](int i) { return column + i < vocabulary ? values[i] : -INFINITY; });
}

template <int Size>
__device__ float largest_of(const Floats<Size>& values) {
  float largest = -FLT_MAX;
#pragma unroll
  for (int i = 0; i < Size; ++i) {
    largest = fmaxf(largest, values[i]);
  }
  return largest;
}

// It reads the logits twice, and a large vocabulary does not stay in the L2 cache in between.
template <class Element, int Size, bool IsCapped>
__global__ __launch_bounds__(most_threads) void cross_entropy_kernel(CrossEntropyCall call) {
  const int64_t token = blockIdx.x;
  Element* const logits = static_cast<Element*>(call.logits) + (token * call.columns);
  const auto target = static_cast<int>(call.targets[token]);
  const auto capped = [&](float logit) {
    return IsCapped && logit != -INFINITY ? call.softcap * tanhf(logit / call.softcap) : logit;
  };
  const auto slope = [&](float logit) {
    return IsCapped ? fmaxf(0, 1 - (logit * logit / (call.softcap * call.softcap))) : 1;
  };
  const float target_logit = capped(widen(logits[target]));
  const int first = threadIdx.x * Size;
  const int step = blockDim.x * Size;
  const auto logits_at = [&](int column) {
    const Floats<Size> values = load_logits<Size>(logits, column, call.vocabulary);
    return each<Size>([&](int i) { return capped(values[i]); });
  };

  // Finite, since a thread may see no logit and infinity minus itself is a NaN.
  float largest = -FLT_MAX;
  float sum = 0;
  float rivals = 0;
  for (int column = first; column < call.columns; column += step) {
    const Floats<Size> values = logits_at(column);
    const float before = largest;
    largest = fmaxf(largest, largest_of(values));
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
            const float own = column + i == target ? gradient : 0;
            return ((__expf(values[i] - overall) * scale) - own) * slope(values[i]);
          }));
  }
}

// It reads the logits once, and leaves e = exp(z - shift), less sum(e) at the target. That is dz
// divided by the scale dloss weight / sum(e). The shift is the target's logit, and only where
// another lies far above that does a thread raise it, and mend what it has written.
template <class Element, int Size>
__global__ __launch_bounds__(most_threads) void one_pass_kernel(CrossEntropyCall call) {
  constexpr float headroom = 30;
  const int64_t token = blockIdx.x;
  Element* const logits = static_cast<Element*>(call.logits) + (token * call.columns);
  const auto target = static_cast<int>(call.targets[token]);
  const float target_logit = widen(logits[target]);
  __syncthreads();  // It is about to be overwritten.
  const int first = threadIdx.x * Size;
  const int step = blockDim.x * Size;
  float shift = target_logit;
  float sum = 0;
  const auto raise_shift = [&](float raised, int end) {
    const float factor = __expf(shift - raised);
    for (int column = first; column < end; column += step) {
      store(logits + column, load<Size>(logits + column) * each<Size>([&](int) { return factor; }));
    }
    sum *= factor;
    shift = raised;
  };

  for (int column = first; column < call.columns; column += step) {
    const Floats<Size> values = load_logits<Size>(logits, column, call.vocabulary);
    if (const float largest = largest_of(values); largest > shift + headroom) {
      raise_shift(largest, column);
    }
    const Floats<Size> powers = each<Size>([&](int i) { return __expf(values[i] - shift); });
    store(logits + column, powers);
    sum += sum_of(powers);
  }
  if (const float overall = block_max(shift); overall > shift) {
    raise_shift(overall, call.columns);
  }
  const float total = block_sum(sum);
  if (threadIdx.x == 0) {
    logits[target] = narrow<Element>(__expf(target_logit - shift) - total);
    call.losses[token] = call.weights[token] * (logf(total) + (shift - target_logit));
    call.scales[token] = *call.loss_gradient * call.weights[token] / total;
  }
}

}  // namespace

void cross_entropy(const CrossEntropyCall& call) {
  with_packs(call.type, call.columns, [&](auto element, auto size) {
    constexpr int pack_size = decltype(size)::value;
    const auto two_passes = call.softcap != 0
                                ? cross_entropy_kernel<decltype(element), pack_size, true>
                                : cross_entropy_kernel<decltype(element), pack_size, false>;
    launch(call.scales != nullptr ? one_pass_kernel<decltype(element), pack_size> : two_passes,
           {call.tokens, 1, threads_for(call.columns, int64_t{4} * pack_size, most_threads)}, call);
  });
}

}  // namespace trainer::cuda
