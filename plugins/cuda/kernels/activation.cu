// y = f(x) on [BT, C], or with a gate y = f(a) b, where x = [a, b] is [BT, 2C].
// Backward: dx = dy f'(x), or da = dy b f'(a) and db = dy f(a).
#include "tiles.h"

namespace trainer::cuda {
namespace {

// f(x) and f'(x). The compiler drops whichever the caller does not read.
struct Point {
  float value;
  float slope;
};

__device__ float logistic(float x) {
  return __fdividef(1, 1 + __expf(-x));
}

template <Function Which>
__device__ Point evaluate(float x) {
  constexpr float inverse_root_2 = 0.70710678F;
  constexpr float inverse_root_2_pi = 0.39894228F;
  if constexpr (Which == Function::gelu) {
    const float below = 0.5F * (1 + erff(x * inverse_root_2));
    return {x * below, below + (x * inverse_root_2_pi * __expf(-0.5F * x * x))};
  } else if constexpr (Which == Function::gelu_tanh) {
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    constexpr float linear = 4 * inverse_root_2_pi;
    constexpr float cubic = 0.044715F * linear;
    const float gate = logistic(x * (linear + (cubic * x * x)));
    return {x * gate, gate + (x * gate * (1 - gate) * (linear + (3 * cubic * x * x)))};
  } else if constexpr (Which == Function::relu) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  } else {
    const float gate = logistic(x);
    return {x * gate, gate + (x * gate * (1 - gate))};
  }
}

template <class Element, int Size, Function Which>
__global__ void forward_kernel(ActivationCall call) {
  const int64_t width = call.input.columns;
  for_tiles<Size>(call.input, [&](int64_t row, int64_t column) {
    const Element* const from = static_cast<const Element*>(call.input.data) +
                                (row * width * (call.gated ? 2 : 1)) + column;
    const Floats<Size> inputs = load<Size>(from);
    const Floats<Size> factors =
        call.gated ? load<Size>(from + width) : each<Size>([](int) { return 1.0F; });
    store(static_cast<Element*>(call.result) + (row * width) + column,
          each<Size>([&](int i) { return evaluate<Which>(inputs[i]).value * factors[i]; }));
    return Floats<Size>{};
  });
}

template <class Element, int Size, Function Which>
__global__ void backward_kernel(ActivationCall call) {
  const int64_t width = call.input.columns;
  const Floats<Size> sums = for_tiles<Size>(call.input, [&](int64_t row, int64_t column) {
    const int64_t at = (row * width * (call.gated ? 2 : 1)) + column;
    const Element* const from = static_cast<const Element*>(call.input.data) + at;
    Element* const to = static_cast<Element*>(call.result) + at;
    const Floats<Size> inputs = load<Size>(from);
    const Floats<Size> incoming =
        load<Size>(static_cast<const Element*>(call.output_gradient) + (row * width) + column);
    Floats<Size> gradient =
        each<Size>([&](int i) { return incoming[i] * evaluate<Which>(inputs[i]).slope; });
    if (call.gated) {
      gradient = gradient * load<Size>(from + width);
      store(to + width,
            each<Size>([&](int i) { return incoming[i] * evaluate<Which>(inputs[i]).value; }));
    }
    store(to, gradient);
    return gradient;
  });
  if (call.partials != nullptr) {
    store_partials(sums, width, call.partials);
  }
}

template <Function Which>
void launch_for(const ActivationCall& call) {
  with_packs(call.input.type, call.input.columns, [&](auto element, auto size) {
    using Element = decltype(element);
    constexpr int pack_size = decltype(size)::value;
    const Grid grid = tile_grid(call.input, pack_size, call.partials != nullptr);
    if (call.output_gradient == nullptr) {
      launch(forward_kernel<Element, pack_size, Which>, grid, call);
    } else {
      launch(backward_kernel<Element, pack_size, Which>, grid, call);
    }
  });
}

}  // namespace

void activate(const ActivationCall& call) {
  switch (call.function) {
    case Function::gelu:
      return launch_for<Function::gelu>(call);
    case Function::gelu_tanh:
      return launch_for<Function::gelu_tanh>(call);
    case Function::relu:
      return launch_for<Function::relu>(call);
    case Function::silu:
      return launch_for<Function::silu>(call);
  }
}

}  // namespace trainer::cuda
