// RMSNorm on each run x of the queries and keys, with the values copied. Means are over the run.
//   r = 1 / √(mean(x²) + eps),  y = r x w,  g = dy w,  dx = r (g - x r² mean(g x)),  dw = sum(dy r
//   x)
#include "../memory_pool.h"
#include "../threads.h"
#include "simd.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

int64_t width_of(const HeadNormCall& call) {
  return call.queries.channels + (2 * call.keys.channels);
}

/// Calls `body(part, where a run begins)` for the runs of one token.
template <class Body>
void for_runs(const HeadNormCall& call, int64_t token, Body body) {
  int64_t at = token * width_of(call);
  for (const HeadNormCall::Part* part : {&call.queries, &call.keys}) {
    for (const int64_t end = at + part->channels; at < end; at += part->run) {
      body(*part, at);
    }
  }
}

template <class Element>
float inverse_root_of(const Element* values, int64_t count, float eps) {
  Floats squares{};
  for_vectors(count, [&](int64_t index, auto extent) {
    squares += load(values + index, extent) * load(values + index, extent);
  });
  return 1 / __builtin_sqrtf((sum_of(squares) / static_cast<float>(count)) + eps);
}

template <class Element>
void differentiate_run(const HeadNormCall::Part& part, float eps, const Element* input,
                       Element* gradient, float* partial) {
  const float scale = inverse_root_of(input, part.run, eps);
  Floats along{};
  for_vectors(part.run, [&](int64_t index, auto extent) {
    const Floats product = load(gradient + index, extent) * load(input + index, extent) * scale;
    along += product * load(part.weight + index, extent);
    store(partial + index, load(partial + index, extent) + product, extent);
  });
  const float shrink = sum_of(along) * scale / static_cast<float>(part.run);
  for_vectors(part.run, [&](int64_t index, auto extent) {
    const Floats weighted = load(gradient + index, extent) * load(part.weight + index, extent);
    store(gradient + index, (weighted - (load(input + index, extent) * shrink)) * scale, extent);
  });
}

}  // namespace

void norm_heads(const HeadNormCall& call, Values output) {
  const int64_t width = width_of(call);
  with_type(output, [&](auto* normed) {
    const auto* const input = typed_like(normed, call.qkv);
    parallel_ranges(call.tokens, rows_per_task(width), [&](int64_t first, int64_t end) {
      for (int64_t token = first; token < end; ++token) {
        for_runs(call, token, [&](const HeadNormCall::Part& part, int64_t at) {
          const float scale = inverse_root_of(input + at, part.run, call.eps);
          for_vectors(part.run, [&](int64_t index, auto extent) {
            const Floats unit = load(input + at + index, extent) * scale;
            store(normed + at + index, unit * load(part.weight + index, extent), extent);
          });
        });
        const int64_t values = ((token + 1) * width) - call.keys.channels;
        std::memcpy(normed + values, input + values, call.keys.channels * sizeof *input);
      }
    });
  });
}

void norm_heads_backward(const HeadNormCall& call, Values gradient) {
  constexpr int64_t least_tokens = 32;
  constexpr int64_t most_tasks = 128;
  const int64_t task_tokens = max(least_tokens, divide_up(call.tokens, most_tasks));
  const int64_t tasks = divide_up(call.tokens, task_tokens);
  const int64_t step = call.queries.run + call.keys.run;
  const Buffer partials(tasks * step * sizeof(float));
  const auto partial_of = [&](const HeadNormCall::Part& part, int64_t task) {
    return partials.as<float>() + (task * step) + (&part == &call.keys ? call.queries.run : 0);
  };
  with_type(gradient, [&](auto* gradients) {
    const auto* const input = typed_like(gradients, call.qkv);
    parallel_ranges(call.tokens, task_tokens, [&](int64_t first, int64_t end) {
      const int64_t task = first / task_tokens;
      std::memset(partial_of(call.queries, task), 0, step * sizeof(float));
      for (int64_t token = first; token < end; ++token) {
        for_runs(call, token, [&](const HeadNormCall::Part& part, int64_t at) {
          differentiate_run(part, call.eps, input + at, gradients + at, partial_of(part, task));
        });
      }
    });
  });
  for (const HeadNormCall::Part* part : {&call.queries, &call.keys}) {
    if (part->weight_gradient.data != nullptr) {
      sum_columns({{partial_of(*part, 0)}, tasks, part->run, step}, part->weight_gradient);
    }
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
