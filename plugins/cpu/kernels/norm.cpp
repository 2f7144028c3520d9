// The residual sum and its LayerNorm on [BT, C]. Means are over C; RMSNorm omits μ and mean(g).
//   s = residual + dropout(branch),  r = 1 / √(mean((s - μ)²) + eps),  u = r (s - μ),  y = u w + b
//   g = dy w,  dresidual = ds + r (g - mean(g) - u mean(g u)),  dw = sum(dy u),  db = sum(dy)
// A token's values stay in the L1 cache between the loops.
#include "../memory_pool.h"
#include "../threads.h"
#include "row_mask.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

// A norm is a chain of dependent reductions, so each pass covers all the tokens of a small group
// before the next pass begins. The processor can then overlap the chains.
constexpr int64_t group_tokens = 4;

template <class Element>
void add_branch(const NormCall& call, const float* residual, const Element* branch, int64_t token) {
  const int64_t offset = token * call.width;
  const int64_t in_row = token % call.tokens_per_row * call.width;
  const RowMask mask(call.branch_dropout, token / call.tokens_per_row);
  float* const sum = call.sum + offset;
  for_vectors(call.width, [=](int64_t index, auto extent) {
    const Floats addend = mask.apply(load(branch + offset + index, extent), in_row + index);
    store(sum + index, load(residual + offset + index, extent) + addend, extent);
  });
}

float mean_of(const float* values, int64_t width) {
  Floats total{};
  for_vectors(width, [&](int64_t index, auto extent) { total += load(values + index, extent); });
  return sum_of(total) / static_cast<float>(width);
}

float inverse_deviation_of(const float* values, int64_t width, float mean, float eps) {
  Floats squares{};
  for_vectors(width, [&](int64_t index, auto extent) {
    const Floats centred = fill_rest(load(values + index, extent) - mean, extent, 0);
    squares += centred * centred;
  });
  return 1 / __builtin_sqrtf((sum_of(squares) / static_cast<float>(width)) + eps);
}

template <class Element>
void normalise(const NormCall& call, const float* bias, Element* normed, int64_t first,
               int64_t end) {
  const int64_t width = call.width;
  const float* const weight = call.weight;
  float* const statistics = call.statistics;
  for (int64_t token = first; token < end; ++token) {
    statistics[2 * token] = call.centred ? mean_of(call.sum + (token * width), width) : 0;
  }
  for (int64_t token = first; token < end; ++token) {
    statistics[(2 * token) + 1] =
        inverse_deviation_of(call.sum + (token * width), width, statistics[2 * token], call.eps);
  }
  for (int64_t token = first; token < end; ++token) {
    const float* const sum = call.sum + (token * width);
    const float mean = statistics[2 * token];
    const float scale = statistics[(2 * token) + 1];
    for_vectors(width, [=](int64_t index, auto extent) {
      const Floats unit = (load(sum + index, extent) - mean) * scale;
      const Floats shift = bias != nullptr ? load(bias + index, extent) : Floats{};
      store(normed + (token * width) + index, (unit * load(weight + index, extent)) + shift,
            extent);
    });
  }
}

// mean(g) and mean(g u) of one token.
struct Projection {
  float mean;
  float along;
};

// Also adds the token's share to `partial`: the weight's gradient, then the bias's.
template <class Element>
Projection project(const NormCall& call, const Element* normed_gradient, int64_t token,
                   float* partial) {
  const int64_t width = call.width;
  const float* const weight = call.weight;
  const float* const sum = call.sum + (token * width);
  const float mean = call.statistics[2 * token];
  const float scale = call.statistics[(2 * token) + 1];
  Floats total{};
  Floats along{};
  for_vectors(width, [&](int64_t index, auto extent) {
    const Floats gradient = load(normed_gradient + (token * width) + index, extent);
    const Floats unit = (load(sum + index, extent) - mean) * scale;
    const Floats weighted = gradient * load(weight + index, extent);
    total += weighted;
    along += weighted * unit;
    store(partial + index, load(partial + index, extent) + (gradient * unit), extent);
    store(partial + width + index, load(partial + width + index, extent) + gradient, extent);
  });
  const float share = 1 / static_cast<float>(width);
  return {call.centred ? sum_of(total) * share : 0, sum_of(along) * share};
}

template <class Element>
void pass_back(const NormCall& call, const NormBackward& backward, const Element* normed_gradient,
               int64_t token, Projection projection) {
  const int64_t offset = token * call.width;
  const int64_t in_row = token % call.tokens_per_row * call.width;
  const RowMask mask(call.branch_dropout, token / call.tokens_per_row);
  const float mean = call.statistics[2 * token];
  const float scale = call.statistics[(2 * token) + 1];
  const float* const weight = call.weight;
  const float* const sum = call.sum;
  const float* const sum_gradient = backward.sum_gradient;
  float* const residual_gradient = backward.residual_gradient;
  Element* const branch_gradient = typed_like(normed_gradient, backward.branch_gradient);
  for_vectors(call.width, [=](int64_t index, auto extent) {
    const int64_t at = offset + index;
    const Floats unit = (load(sum + at, extent) - mean) * scale;
    const Floats weighted = load(normed_gradient + at, extent) * load(weight + index, extent);
    const Floats passed = sum_gradient != nullptr ? load(sum_gradient + at, extent) : Floats{};
    const Floats gradient =
        ((weighted - projection.mean - (unit * projection.along)) * scale) + passed;
    store(residual_gradient + at, gradient, extent);
    if (branch_gradient != nullptr) {
      store(branch_gradient + at, mask.apply(gradient, in_row + index), extent);
    }
  });
}

}  // namespace

void norm(const NormCall& call, const NormForward& forward) {
  const int64_t task_tokens = round_up(rows_per_task(call.width), group_tokens);
  with_type(forward.normed, [&](auto* normed) {
    const auto* const branch = typed_like(normed, forward.branch);
    parallel_ranges(call.tokens, task_tokens, [&](int64_t first, int64_t task_end) {
      for (; first < task_end; first += group_tokens) {
        const int64_t end = min(first + group_tokens, task_end);
        for (int64_t token = first; branch != nullptr && token < end; ++token) {
          add_branch(call, forward.residual, branch, token);
        }
        normalise(call, forward.bias, normed, first, end);
      }
    });
  });
}

void norm_backward(const NormCall& call, const NormBackward& backward) {
  constexpr int64_t least_tokens = 32;
  constexpr int64_t most_tasks = 128;
  const int64_t width = call.width;
  const int64_t task_tokens = max(least_tokens, divide_up(call.tokens, most_tasks));
  const int64_t tasks = divide_up(call.tokens, task_tokens);
  const Buffer partials(tasks * 2 * width * sizeof(float));
  with_type(backward.normed_gradient, [&](const auto* normed_gradient) {
    parallel_ranges(call.tokens, task_tokens, [&](int64_t first, int64_t task_end) {
      float* const partial = partials.as<float>() + (first / task_tokens * 2 * width);
      std::memset(partial, 0, 2 * width * sizeof(float));
      for (; first < task_end; first += group_tokens) {
        const int64_t count = min(group_tokens, task_end - first);
        Projection projections[group_tokens];
        for (int64_t i = 0; i < count; ++i) {
          projections[i] = project(call, normed_gradient, first + i, partial);
        }
        for (int64_t i = 0; i < count; ++i) {
          pass_back(call, backward, normed_gradient, first + i, projections[i]);
        }
      }
    });
  });
  if (backward.weight_gradient.data != nullptr) {
    sum_columns({{partials.as<float>()}, tasks, width, 2 * width}, backward.weight_gradient);
  }
  if (backward.bias_gradient.data != nullptr) {
    sum_columns({{partials.as<float>() + width}, tasks, width, 2 * width}, backward.bias_gradient);
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
