// RMSNorm and then RoPE, on each head x of q [B, H, T, D] and of k [B, G, T, D]. Means are over D.
//   r = 1 / √(mean(x²) + eps),  u = r x,  y = rotate(u w)
//   e = unrotate(dy),  g = e w,  dx = r (g - u mean(g u)),  dw = sum(e u)
// A few neighbouring lanes hold a head. The backward pass also copies dv, to join all of dqkv.
#include <bit>
#include <stdexcept>

#include "heads.h"

namespace trainer::cuda {
namespace {

constexpr int most_warps = 8;

struct HeadNormLaunch {
  HeadNormCall call;
  /// The lanes for each head, a power of two. The last may have nothing to do.
  int lanes;
};

__device__ float sum_over_head(float value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

template <int Size>
__device__ float mean_product(const Halves<Size>& a, const Halves<Size>& b,
                              const HeadNormLaunch& launch) {
  return sum_over_head(sum_of((a.low * b.low) + (a.high * b.high)), launch.lanes) /
         static_cast<float>(launch.call.heads.head_dim);
}

template <int Size>
__device__ Halves<Size> weights_of(const HeadNormCall& call, int head, int column) {
  const float* const weights =
      head < call.heads.queries.count ? call.query_weight : call.key_weight;
  return load_halves<Size>(weights + column, call.heads.head_dim / 2);
}

// A block takes a token. All lanes take every round, since all must reach the shuffles.
template <class Element, int Size>
__global__ __launch_bounds__(most_warps* warp_size) void head_norm_kernel(HeadNormLaunch launch) {
  const JoinHeads& heads = launch.call.heads;
  const int half = heads.head_dim / 2;
  const int column = threadIdx.x % launch.lanes * Size;
  for (int first = 0; first < rotated_count(heads); first += blockDim.x / launch.lanes) {
    const int head = first + (threadIdx.x / launch.lanes);
    const bool works = head < rotated_count(heads) && column < half;
    const Halves<Size> input =
        works ? load_halves<Size>(source_of<Element>(heads, blockIdx.x, head) + column, half)
              : Halves<Size>{};
    const float scale = rsqrtf(mean_product(input, input, launch) + launch.call.eps);
    if (works) {
      const Halves<Size> normed = input * scale * weights_of<Size>(launch.call, head, column);
      store_halves(target_of<Element>(heads, blockIdx.x, head) + column, half,
                   rotated(normed, heads, blockIdx.x, column));
    }
  }
}

// Adds up the threads' sums for one of the two weights, as this block's row of its partial sums.
template <int Size>
__device__ void store_weight_sums(Halves<Size> sums, const HeadNormLaunch& launch, int which) {
  __shared__ float of_warps[most_warps][widest_normed_head];
  const int width = launch.call.heads.head_dim;
  for (int distance = launch.lanes; distance < warp_size; distance *= 2) {
    const auto add_others = [&](const Floats<Size>& mine) {
      return each<Size>([&](int i) { return mine[i] + __shfl_xor_sync(~0U, mine[i], distance); });
    };
    sums = {add_others(sums.low), add_others(sums.high)};
  }
  __syncthreads();  // The other weight's sums may still be being read.
  if (const int column = threadIdx.x % warp_size * Size; column < width / 2) {
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      of_warps[threadIdx.x / warp_size][column + i] = sums.low[i];
      of_warps[threadIdx.x / warp_size][(width / 2) + column + i] = sums.high[i];
    }
  }
  __syncthreads();
  for (int column = threadIdx.x; column < width; column += blockDim.x) {
    float sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / warp_size; ++warp) {
      sum += of_warps[warp][column];
    }
    launch.call.partials[(((which * int64_t{gridDim.x}) + blockIdx.x) * width) + column] = sum;
  }
}

// A thread keeps its columns from head to head, and sums the weights' gradients for them.
template <class Element, int Size>
__global__ __launch_bounds__(most_warps* warp_size) void head_norm_backward_kernel(
    HeadNormLaunch launch) {
  const HeadNormCall& call = launch.call;
  const JoinHeads& heads = call.heads;
  const int half = heads.head_dim / 2;
  const int column = threadIdx.x % launch.lanes * Size;
  Halves<Size> query_sums{};
  Halves<Size> key_sums{};
  for (unsigned token = blockIdx.x; token < heads.rows * heads.tokens; token += gridDim.x) {
    for (int first = 0; first < head_count(heads); first += blockDim.x / launch.lanes) {
      const int head = first + (threadIdx.x / launch.lanes);
      const bool works = head < head_count(heads) && column < half;
      const bool is_normed = works && head < rotated_count(heads);
      Halves<Size> gradient{};
      Halves<Size> input{};
      Halves<Size> weighted{};
      if (works) {
        gradient = load_halves<Size>(source_of<Element>(heads, token, head) + column, half);
      }
      if (is_normed) {
        input = load_halves<Size>(
            static_cast<const Element*>(call.input) + offset_of(heads, token, head) + column, half);
        gradient = rotated(gradient, heads, token, column);
        weighted = gradient * weights_of<Size>(call, head, column);
      }
      const float scale = rsqrtf(mean_product(input, input, launch) + call.eps);
      const Halves<Size> units = input * scale;
      const float along = mean_product(weighted, units, launch);
      if (is_normed) {
        if (head < heads.queries.count) {
          query_sums = query_sums + (gradient * units);
        } else {
          key_sums = key_sums + (gradient * units);
        }
        gradient = (weighted + (units * -along)) * scale;
      }
      if (works) {
        store_halves(target_of<Element>(heads, token, head) + column, half, gradient);
      }
    }
  }
  if (call.partials != nullptr) {
    store_weight_sums(query_sums, launch, 0);
    store_weight_sums(key_sums, launch, 1);
  }
}

}  // namespace

void normalise_heads(const HeadNormCall& call) {
  const JoinHeads& heads = call.heads;
  with_packs(heads.type, (heads.head_dim / 2) | extents_of(heads), [&](auto element, auto size) {
    using Element = decltype(element);
    constexpr int pack_size = decltype(size)::value;
    const auto lanes = static_cast<int>(std::bit_ceil(heads.head_dim / 2U / pack_size));
    if (lanes > warp_size) {
      throw std::logic_error("a head is too wide for one warp");
    }
    const int64_t tokens = heads.rows * heads.tokens;
    const Grid grid{
        call.partials != nullptr ? norm_partial_rows(tokens) : tokens, 1,
        threads_for(int64_t{head_count(heads)} * lanes, 1, int64_t{most_warps} * warp_size)};
    launch(call.input == nullptr ? head_norm_kernel<Element, pack_size>
                                 : head_norm_backward_kernel<Element, pack_size>,
           grid, HeadNormLaunch{call, lanes});
  });
}

}  // namespace trainer::cuda
