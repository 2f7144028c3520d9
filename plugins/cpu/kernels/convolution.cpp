// The causal convolution of each channel of x [BT, C] with K taps, within a document:
//   z[t] = sum(w[j] x[t - (K - 1) + j]),  y = silu(z),  dz = dy silu'(z)
//   dx[t] = sum(w[j] dz[t + (K - 1) - j]),  dw[j] = sum(dz[t + (K - 1) - j] x[t])
#include "../memory_pool.h"
#include "../threads.h"
#include "functions.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

/// How many of the K - 1 tokens before this one, or with `step` 1 after it, are in its document.
int64_t neighbours_of(const ConvolutionCall& call, int64_t token, int64_t step) {
  const int64_t in_row = token % call.tokens_per_row;
  const int64_t most = min(call.taps - 1, step < 0 ? in_row : call.tokens_per_row - 1 - in_row);
  int64_t count = 0;
  while (count < most && (call.segments == nullptr ||
                          call.segments[token + (step * (count + 1))] == call.segments[token])) {
    ++count;
  }
  return count;
}

/// Calls `body(channel, extent, z, sigmoid(z))` for the vectors of one token.
template <class Element, class Body>
void convolve_token(const ConvolutionCall& call, const Element* input, int64_t token, Body body) {
  const int64_t channels = call.channels;
  const int64_t earlier = neighbours_of(call, token, -1);
  const Element* const first = input + ((token - earlier) * channels);
  const float* const weight = call.weight + ((call.taps - 1 - earlier) * channels);
  for_vectors(channels, [=](int64_t channel, auto extent) {
    Floats sum{};
    for (int64_t at = channel; at < (earlier + 1) * channels; at += channels) {
      sum += load(weight + at, extent) * load(first + at, extent);
    }
    body(channel, extent, sum, logistic_of_exponent(sum * -log2_e));
  });
}

/// Goes backwards through some tokens, with dz of the latest K in a ring. It computes that of the
/// tokens just after them too, which the next task does again.
template <class Element>
void differentiate_tokens(const ConvolutionCall& call, int64_t first, int64_t end,
                          const Element* incoming, Element* passed, float* partial) {
  const Element* const input = typed_like(passed, call.input);
  const int64_t channels = call.channels;
  const int64_t taps = call.taps;
  const float* const weight = call.weight;
  float* const ring = thread_scratch(2 * taps * channels);
  for (int64_t token = end - 1 + neighbours_of(call, end - 1, 1); token >= first; --token) {
    // Each is stored twice, so that the K which a token needs are always adjacent.
    float* const own = ring + (token % taps * channels);
    const int64_t row = token * channels;
    convolve_token(call, input, token, [=](int64_t channel, auto extent, Floats sum, Floats gate) {
      const Floats gradient =
          load(incoming + row + channel, extent) * gate * (1 + (sum * (1 - gate)));
      store(own + channel, gradient, extent);
      store(own + (taps * channels) + channel, gradient, extent);
    });
    const int64_t later = neighbours_of(call, token, 1);
    for_vectors(token < end ? channels : 0, [=](int64_t channel, auto extent) {
      const Floats value = load(input + row + channel, extent);
      Floats sum{};
      for (int64_t ahead = 0; ahead <= later; ++ahead) {
        const Floats gradient = load(own + (ahead * channels) + channel, extent);
        const int64_t tap = ((taps - 1 - ahead) * channels) + channel;
        sum += load(weight + tap, extent) * gradient;
        store(partial + tap, load(partial + tap, extent) + (gradient * value), extent);
      }
      store(passed + row + channel, sum, extent);
    });
  }
}

}  // namespace

void convolve(const ConvolutionCall& call, Values output) {
  with_type(output, [&](auto* result) {
    const auto* const input = typed_like(result, call.input);
    parallel_ranges(call.tokens, rows_per_task(call.channels), [&](int64_t first, int64_t end) {
      for (int64_t token = first; token < end; ++token) {
        auto* const row = result + (token * call.channels);
        convolve_token(call, input, token,
                       [=](int64_t channel, auto extent, Floats sum, Floats gate) {
                         store(row + channel, sum * gate, extent);
                       });
      }
    });
  });
}

void convolve_backward(const ConvolutionCall& call, Values output_gradient, Values input_gradient,
                       float* weight_gradient) {
  constexpr int64_t least_tokens = 32;
  constexpr int64_t most_tasks = 128;
  const int64_t task_tokens = max(least_tokens, divide_up(call.tokens, most_tasks));
  const int64_t tasks = divide_up(call.tokens, task_tokens);
  const int64_t weights = call.taps * call.channels;
  const Buffer partials(tasks * weights * sizeof(float));
  with_type(input_gradient, [&](auto* passed) {
    parallel_ranges(call.tokens, task_tokens, [&](int64_t first, int64_t end) {
      float* const partial = partials.as<float>() + (first / task_tokens * weights);
      std::memset(partial, 0, weights * sizeof(float));
      differentiate_tokens(call, first, end, typed_like(passed, output_gradient), passed, partial);
    });
  });
  sum_columns({{partials.as<float>()}, tasks, weights, weights}, {weight_gradient});
}

}  // namespace trainer::cpu::TRAINER_ISA
