// y = f(x) on [BT, C], or with a gate y = f(a) b, where x = [a, b] is [BT, 2C].
// Backward: dx = dy f'(x), or da = dy b f'(a) and db = dy f(a).
#include "../threads.h"
#include "functions.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

// f(x) and f'(x). The compiler drops whichever the caller does not read.
struct Point {
  Floats value;
  Floats slope;
};

struct Gelu {
  // The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, within 8e-8.
  static Point at(Floats x) {
    constexpr float peak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    const Floats density = peak * exp2(x * x * (-0.5F * log2_e));
    const Floats t = reciprocal(1 + (0.2316419F * max(-x, x)));
    Floats series = (t * 1.330274429F) - 1.821255978F;
    series = (series * t) + 1.781477937F;
    series = (series * t) - 0.356563782F;
    series = (series * t) + 0.319381530F;
    const Floats tail = density * series * t;
    const Floats below = x < 0 ? tail : 1 - tail;
    return {x * below, below + (x * density)};
  }
};

struct GeluTanh {
  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  static Point at(Floats x) {
    constexpr float linear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    constexpr float cubic = 0.044715F * linear;
    const Floats square = x * x;
    const Floats gate =
        logistic_of_exponent(x * ((square * (-cubic * log2_e)) - (linear * log2_e)));
    const Floats value = x * gate;
    return {value, gate + ((value - (value * gate)) * ((square * (3 * cubic)) + linear))};
  }
};

struct Relu {
  static Point at(Floats x) { return {max(Floats{}, x), x > 0 ? splat(1) : Floats{}}; }
};

struct Silu {
  static Point at(Floats x) {
    const Floats gate = logistic_of_exponent(x * -log2_e);
    const Floats value = x * gate;
    return {value, gate + (value - (value * gate))};
  }
};

// Calls `body(function, input, token)` for every token.
template <class Body>
void for_tokens(const ActivationCall& call, Body body) {
  const auto run = [&](auto function) {
    with_type(call.input, [&](const auto* input) {
      parallel_ranges(call.tokens, rows_per_task(call.width), [&](int64_t first, int64_t end) {
        for (int64_t token = first; token < end; ++token) {
          body(function, input, token);
        }
      });
    });
  };
  switch (call.function) {
    case Function::gelu:
      return run(Gelu{});
    case Function::gelu_tanh:
      return run(GeluTanh{});
    case Function::relu:
      return run(Relu{});
    case Function::silu:
      return run(Silu{});
  }
}

}  // namespace

void activate(const ActivationCall& call, Values output) {
  const int64_t width = call.width;
  const bool gated = call.gated;
  for_tokens(call, [=](auto function, const auto* input, int64_t token) {
    const auto* const from = input + (token * width * (gated ? 2 : 1));
    auto* const to = typed_like(input, output) + (token * width);
    for_vectors(width, [=](int64_t index, auto extent) {
      const Floats value = function.at(load(from + index, extent)).value;
      store(to + index, gated ? value * load(from + width + index, extent) : value, extent);
    });
  });
}

void activate_backward(const ActivationCall& call, Values output_gradient, Values input_gradient) {
  const int64_t width = call.width;
  const bool gated = call.gated;
  for_tokens(call, [=](auto function, const auto* input, int64_t token) {
    const int64_t offset = token * width * (gated ? 2 : 1);
    const auto* const from = input + offset;
    const auto* const incoming = typed_like(input, output_gradient) + (token * width);
    auto* const to = typed_like(input, input_gradient) + offset;
    for_vectors(width, [=](int64_t index, auto extent) {
      const Point point = function.at(load(from + index, extent));
      Floats gradient = load(incoming + index, extent);
      if (gated) {
        store(to + width + index, gradient * point.value, extent);
        gradient *= load(from + width + index, extent);
      }
      store(to + index, gradient * point.slope, extent);
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
