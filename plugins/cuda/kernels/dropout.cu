#include "tiles.h"

namespace trainer::cuda {
namespace {

struct Dropout {
  Mask mask;
  Matrix input;
  void* output;
};

template <class Element, int Size>
__global__ void dropout_kernel(Dropout call) {
  for_tiles<Size>(call.input, [&](int64_t row, int64_t column) {
    const int64_t at = (row * call.input.columns) + column;
    const Floats<Size> values = load<Size>(static_cast<const Element*>(call.input.data) + at);
    store(static_cast<Element*>(call.output) + at, masked(values, call.mask, row, column));
    return Floats<Size>{};
  });
}

}  // namespace

void drop_out(const Mask& mask, const Matrix& input, void* output) {
  with_packs(input.type, input.columns, [&](auto element, auto size) {
    launch(dropout_kernel<decltype(element), decltype(size)::value>, tile_grid(input, size, false),
           Dropout{mask, input, output});
  });
}

}  // namespace trainer::cuda
