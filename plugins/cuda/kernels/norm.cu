// The residual sum and its LayerNorm on [BT, C]. Means are over C; RMSNorm omits μ and mean(g).
//   s = residual + dropout(branch),  r = 1 / √(mean((s - μ)²) + eps),  u = r (s - μ),  y = u w + b
//   g = dy w,  dresidual = ds + r (g - mean(g) - u mean(g u)),  dw = sum(dy u),  db = sum(dy)
// A block takes a token at a time, which its threads hold in registers, so memory is read once.
#include "reduce.h"

namespace trainer::cuda {
namespace {

constexpr int most_threads = 512;

// Calls `body(index, column)` for those of this thread's packs that lie within the width.
template <int Size, int Packs, class Body>
__device__ void for_packs(int width, Body body) {
#pragma unroll
  for (int index = 0; index < Packs; ++index) {
    if (const int column = ((index * blockDim.x) + threadIdx.x) * Size; column < width) {
      body(index, column);
    }
  }
}

template <int Size>
__device__ Floats<Size> masked_branch(const Floats<Size>& values, const NormCall& call,
                                      int64_t token, int column) {
  if (call.branch_dropout.row_keys == nullptr) {
    return values;  // Spares the division.
  }
  return masked(values, call.branch_dropout, token / call.tokens_per_row,
                (token % call.tokens_per_row * call.width) + column);
}

// An output that is inverted needs a weight that is not zero. One this small changes no sum.
template <int Size>
__device__ Floats<Size> weights_at(const NormCall& call, int column) {
  constexpr float least = 1e-20F;
  const Floats<Size> weights = load<Size>(call.weight + column);
  return each<Size>(
      [&](int i) { return call.inverts_output && fabsf(weights[i]) < least ? least : weights[i]; });
}

template <class Element, int Size>
__device__ Floats<Size> units_at(const NormBackward& backward, int64_t at,
                                 const Floats<2>& statistics, const Floats<Size>& weights) {
  Floats<Size> outputs;
  if (backward.normed != nullptr) {
    outputs = load<Size>(static_cast<const Element*>(backward.normed) + at);
  } else {
    const Floats<Size> sum = load<Size>(backward.call.sum + at);
    const Floats<Size> units =
        each<Size>([&](int i) { return (sum[i] - statistics[0]) * statistics[1]; });
    if (!backward.call.inverts_output) {
      return units;
    }
    outputs = each<Size>([&](int i) { return widen(narrow<Element>(units[i] * weights[i])); });
  }
  return each<Size>([&](int i) { return __fdividef(outputs[i], weights[i]); });
}

template <class Element, int Size, int Packs>
__global__ __launch_bounds__(most_threads) void forward_kernel(NormForward forward) {
  const NormCall& call = forward.call;
  const int64_t token = blockIdx.x;
  const int64_t offset = token * call.width;
  const auto* const branch = static_cast<const Element*>(forward.branch);
  Floats<Size> values[Packs] = {};
  float total = 0;
  for_packs<Size, Packs>(call.width, [&](int index, int column) {
    values[index] = load<Size>(forward.residual + offset + column);
    if (branch != nullptr) {
      values[index] =
          values[index] + masked_branch(load<Size>(branch + offset + column), call, token, column);
    }
    total += sum_of(values[index]);
  });
  const float share = 1 / static_cast<float>(call.width);
  const float mean = call.centred ? block_sum(total) * share : 0;

  float squares = 0;
  for_packs<Size, Packs>(call.width, [&](int index, int column) {
    if (branch != nullptr) {
      store(call.sum + offset + column, values[index]);
    }
    values[index] = each<Size>([&](int i) { return values[index][i] - mean; });
    squares += sum_of(values[index] * values[index]);
  });
  const float scale = rsqrtf((block_sum(squares) * share) + call.eps);
  if (threadIdx.x == 0) {
    store(call.statistics + (2 * token), Floats<2>{{mean, scale}});
  }

  for_packs<Size, Packs>(call.width, [&](int index, int column) {
    const Floats<Size> weight = weights_at<Size>(call, column);
    const Floats<Size> bias =
        forward.bias != nullptr ? load<Size>(forward.bias + column) : Floats<Size>{};
    store(static_cast<Element*>(forward.normed) + offset + column,
          each<Size>([&](int i) { return (values[index][i] * scale * weight[i]) + bias[i]; }));
  });
}

// A thread keeps its columns from token to token, and sums the parameters' gradients for them.
template <class Element, int Size, int Packs>
__global__ __launch_bounds__(most_threads) void backward_kernel(NormBackward backward) {
  const NormCall& call = backward.call;
  const float share = 1 / static_cast<float>(call.width);
  Floats<Size> weight_sums[Packs] = {};
  Floats<Size> bias_sums[Packs] = {};
  Floats<Size> branch_sums[Packs] = {};
  for (int64_t token = blockIdx.x; token < call.tokens; token += gridDim.x) {
    const int64_t offset = token * call.width;
    const Floats<2> statistics = load<2>(call.statistics + (2 * token));
    const float scale = statistics[1];
    Floats<Size> units[Packs] = {};
    Floats<Size> weighted[Packs] = {};
    Floats<Size> passed[Packs] = {};
    // sum(g) and sum(g u).
    Floats<2> projection{};
    for_packs<Size, Packs>(call.width, [&](int index, int column) {
      const Floats<Size> weights = weights_at<Size>(call, column);
      const Floats<Size> gradient =
          load<Size>(static_cast<const Element*>(backward.normed_gradient) + offset + column);
      if (backward.sum_gradient != nullptr) {
        passed[index] = load<Size>(backward.sum_gradient + offset + column);
      }
      units[index] = units_at<Element>(backward, offset + column, statistics, weights);
      weighted[index] = gradient * weights;
      weight_sums[index] = weight_sums[index] + (gradient * units[index]);
      bias_sums[index] = bias_sums[index] + gradient;
      projection[0] += sum_of(weighted[index]);
      projection[1] += sum_of(weighted[index] * units[index]);
    });
    projection = block_sums(projection);
    const float mean = call.centred ? projection[0] * share : 0;
    const float along = projection[1] * share;

    for_packs<Size, Packs>(call.width, [&](int index, int column) {
      const Floats<Size> gradient = each<Size>([&](int i) {
        return ((weighted[index][i] - mean - (units[index][i] * along)) * scale) + passed[index][i];
      });
      store(backward.residual_gradient + offset + column, gradient);
      if (backward.branch_gradient != nullptr) {
        const Floats<Size> kept = masked_branch(gradient, call, token, column);
        store(static_cast<Element*>(backward.branch_gradient) + offset + column, kept);
        branch_sums[index] = branch_sums[index] + kept;
      }
    });
  }

  if (backward.partials == nullptr) {
    return;
  }
  const int64_t matrix = int64_t{gridDim.x} * call.width;
  for_packs<Size, Packs>(call.width, [&](int index, int column) {
    float* const to = backward.partials + (int64_t{blockIdx.x} * call.width) + column;
    store(to, weight_sums[index]);
    if (backward.with_biases) {
      store(to + matrix, bias_sums[index]);
      store(to + (2 * matrix), branch_sums[index]);
    }
  });
}

template <class ElementType, int Size, int Packs>
struct Variant {
  using Element = ElementType;
  static constexpr int size = Size;
  static constexpr int packs = Packs;

  static Grid grid(int64_t blocks, int width) {
    return {blocks, 1, threads_for(width, int64_t{Size} * Packs, most_threads)};
  }
};

template <class Body>
void with_variant(const NormCall& call, Body body) {
  with_type(call.type, [&](auto element) {
    using Element = decltype(element);
    if (call.width % 4 != 0) {
      body(Variant<Element, 1, 8>());
    } else if (call.width <= 4 * 2 * most_threads) {
      body(Variant<Element, 4, 2>());
    } else if (call.width <= 4 * 4 * most_threads) {
      body(Variant<Element, 4, 4>());
    } else {
      body(Variant<Element, 4, 8>());
    }
  });
}

}  // namespace

void normalise(const NormForward& forward) {
  with_variant(forward.call, [&](auto variant) {
    using Chosen = decltype(variant);
    launch(forward_kernel<typename Chosen::Element, Chosen::size, Chosen::packs>,
           Chosen::grid(forward.call.tokens, forward.call.width), forward);
  });
}

void normalise_backward(const NormBackward& backward) {
  with_variant(backward.call, [&](auto variant) {
    using Chosen = decltype(variant);
    launch(backward_kernel<typename Chosen::Element, Chosen::size, Chosen::packs>,
           Chosen::grid(norm_partial_rows(backward.call.tokens), backward.call.width), backward);
  });
}

}  // namespace trainer::cuda
