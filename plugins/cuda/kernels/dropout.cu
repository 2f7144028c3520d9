// Dropout on [B, TC]: y = keep x / (1 - p), where keep is a hash of the keys and the column.
#include <algorithm>

#include "packs.h"

namespace trainer::cuda {
namespace {

constexpr int threads = 256;

struct Dropout {
  Mask mask;
  Matrix input;
  void* output;
};

template <class Element, int Size>
__global__ void dropout_kernel(Dropout call) {
  const int64_t column = ((int64_t{blockIdx.x} * threads) + threadIdx.x) * Size;
  for (int64_t row = blockIdx.y; row < call.input.rows && column < call.input.columns;
       row += gridDim.y) {
    const int64_t at = (row * call.input.columns) + column;
    const Floats<Size> values = load<Size>(static_cast<const Element*>(call.input.data) + at);
    store(static_cast<Element*>(call.output) + at, masked(values, call.mask, row, column));
  }
}

}  // namespace

void drop_out(const Mask& mask, const Matrix& input, void* output) {
  with_packs(input.type, input.columns, [&](auto element, auto size) {
    launch(dropout_kernel<decltype(element), decltype(size)::value>,
           {divide_up(input.columns, int64_t{threads} * size),
            std::min<int64_t>(input.rows, UINT16_MAX), threads},
           Dropout{mask, input, output});
  });
}

}  // namespace trainer::cuda
