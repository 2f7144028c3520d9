// The matmul of one token: y = x W + bias, for x [1, K] and a column-major W [K, N]. Each weight is
// used once, so it is read in place, without packing.
#include "../threads.h"
#include "simd.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {

void multiply_vector(const Matmul& matmul) {
  constexpr int64_t weights_per_task = int64_t{1} << 16U;
  const int64_t inputs = matmul.left.columns;
  with_type(matmul.left.values, [&](const auto* input) {
    with_type(matmul.right.values, [&](const auto* weights) {
      auto* const result = typed_like(input, matmul.result.values);
      const auto compute = [&](int64_t first, int64_t end) {
        for (int64_t output = first; output < end; ++output) {
          const float sum =
              dot_product(input, weights + (output * matmul.right.column_step), inputs);
          const float bias = matmul.bias != nullptr ? matmul.bias[output] : 0;
          store(result + output, splat(sum + bias), Part{1});
        }
      };
      parallel_ranges(matmul.result.columns, divide_up(weights_per_task, inputs), compute);
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
