// Unscaling, clipping, AdamW's update number t and the new 16-bit weights, over many flat tensors:
//   g' = multiplier g,  m = β1 m + (1 - β1) g',  v = β2 v + (1 - β2) g'²
//   w = (1 - lr decay) w - lr (m / (1 - β1^t)) / (√(v / (1 - β2^t)) + eps)
#include <cmath>

#include "stored.h"

namespace trainer::cuda {
namespace {

constexpr int threads = 256;
constexpr int64_t elements_per_block = 4096;
constexpr int most_tensors = 56;

struct Rule {
  AdamWCall call;
  float share1;
  float share2;
  float log_beta1;
  float log_beta2;

  static Rule of(const AdamWCall& call) {
    return {call, static_cast<float>(1 - call.beta1), static_cast<float>(1 - call.beta2),
            static_cast<float>(std::log(call.beta1)), static_cast<float>(std::log(call.beta2))};
  }
  __device__ bool skips() const { return call.skip != nullptr && *call.skip; }
};

// The list is an argument, and not in device memory, so that a graph holds a copy of it.
struct Group {
  Rule rule;
  int size;
  int64_t first_blocks[most_tensors];
  AdamWTensor tensors[most_tensors];
};
static_assert(sizeof(Group) <= 4096, "older drivers take no larger argument");

struct Factors {
  float share1;
  float share2;
  float multiplier;
  float shrink;
  float step_size;
  float inverse_root_correction;
  float eps;
};

__device__ Factors factors_of(const Rule& rule, float weight_decay) {
  const float rate = *rule.call.learning_rate;
  const float* const decay_multiplier = rule.call.decay_multiplier;
  const auto updates = static_cast<float>(*rule.call.count);
  // 1 - beta^updates, without the cancellation.
  const float inverse_root_correction = rsqrtf(-expm1f(updates * rule.log_beta2));
  return {rule.share1,
          rule.share2,
          *rule.call.gradient_multiplier,
          1 - (rate * weight_decay * (decay_multiplier != nullptr ? *decay_multiplier : 1)),
          rate / -expm1f(updates * rule.log_beta1),
          inverse_root_correction,
          rule.call.eps * (rule.call.eps_before_correction ? inverse_root_correction : 1)};
}

template <int Size>
__device__ void take_step(const Factors& factors, const Floats<Size>& gradients,
                          Floats<Size>& means, Floats<Size>& squares, Floats<Size>& weights) {
#pragma unroll
  for (int i = 0; i < Size; ++i) {
    const float gradient = gradients[i] * factors.multiplier;
    means[i] += (gradient - means[i]) * factors.share1;
    squares[i] += ((gradient * gradient) - squares[i]) * factors.share2;
    const float root = (sqrtf(squares[i]) * factors.inverse_root_correction) + factors.eps;
    weights[i] = (weights[i] * factors.shrink) - (factors.step_size * means[i] / root);
  }
}

template <class Shadow, int Size>
__device__ void update_pack(const AdamWTensor& tensor, int64_t at, const Factors& factors) {
  const Floats<Size> gradients = load<Size>(tensor.gradients + at);
  Floats<Size> means = load<Size>(tensor.exp_avg + at);
  Floats<Size> squares = load<Size>(tensor.exp_avg_sq + at);
  Floats<Size> weights = load<Size>(tensor.weights + at);
  take_step(factors, gradients, means, squares, weights);
  store(tensor.exp_avg + at, means);
  store(tensor.exp_avg_sq + at, squares);
  store(tensor.weights + at, weights);
  if (tensor.shadow != nullptr) {
    store(static_cast<Shadow*>(tensor.shadow) + at, weights);
  }
}

template <class Shadow>
__global__ void adamw_kernel(Group group) {
  if (group.rule.skips()) {
    return;
  }
  int index = 0;
  for (int step = 32; step > 0; step /= 2) {
    if (index + step < group.size && group.first_blocks[index + step] <= blockIdx.x) {
      index += step;
    }
  }
  const AdamWTensor tensor = group.tensors[index];
  const Factors factors = factors_of(group.rule, tensor.weight_decay);
  const int64_t first = (blockIdx.x - group.first_blocks[index]) * elements_per_block;
  const int64_t end =
      first + elements_per_block < tensor.count ? first + elements_per_block : tensor.count;
  if (tensor.count % 4 == 0 && is_aligned(tensor.weights) && is_aligned(tensor.gradients) &&
      is_aligned(tensor.exp_avg) && is_aligned(tensor.exp_avg_sq) && is_aligned(tensor.shadow)) {
    for (int64_t at = first + (int64_t{4} * threadIdx.x); at < end; at += int64_t{4} * threads) {
      update_pack<Shadow, 4>(tensor, at, factors);
    }
  } else {
    for (int64_t at = first + threadIdx.x; at < end; at += threads) {
      update_pack<Shadow, 1>(tensor, at, factors);
    }
  }
}

struct Compact {
  Rule rule;
  CompactAdamW tensor;
};

__global__ void compact_adamw_kernel(Compact compact) {
  if (compact.rule.skips()) {
    return;
  }
  const CompactAdamW& tensor = compact.tensor;
  const Factors factors = factors_of(compact.rule, tensor.weight_decay);
  for_stored_blocks(tensor.shape, [&](const StoredBlock& block) {
    LaneValues means = block.load_from(tensor.exp_avg);
    LaneValues squares = block.load_from(tensor.exp_avg_sq);
    LaneValues weights = block.load_from(tensor.weights);
    take_step(factors, block.load_from(tensor.gradients), means, squares, weights);
    block.store_to(tensor.exp_avg, means, sdk::NoiseFor::first_moment);
    block.store_to(tensor.exp_avg_sq, squares, sdk::NoiseFor::second_moment);
    block.store_to(tensor.weights, weights, sdk::NoiseFor::weight);
  });
}

}  // namespace

void update_compact_adamw(const CompactAdamW& call) {
  launch(compact_adamw_kernel, grid_for(call.shape), Compact{Rule::of(call.call), call});
}

void update_adamw(const AdamWCall& call) {
  for (int64_t next = 0; next < call.tensor_count;) {
    Group group{Rule::of(call)};
    int64_t blocks = 0;
    for (; group.size < most_tensors && next < call.tensor_count; ++group.size, ++next) {
      group.first_blocks[group.size] = blocks;
      group.tensors[group.size] = call.tensors[next];
      blocks += divide_up(call.tensors[next].count, elements_per_block);
    }
    with_type(call.shadow_type, [&](auto element) {
      launch(adamw_kernel<decltype(element)>, {blocks, 1, threads}, group);
    });
  }
}

}  // namespace trainer::cuda
