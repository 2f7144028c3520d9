// Completes symmetric matrices from their lower triangles, a square of vectors at a time:
//   result = diagonal I + first_factor first + second_factor second
#include "../threads.h"
#include "simd.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

// The squares on the diagonal are whole, since a symmetric matmul leaves out only whole tiles.
template <class Element>
void mirror_band(const MirrorCall call, Element* result, int64_t offset, int64_t top) {
  const int64_t size = call.size;
  const Element* const first = typed_like(result, call.first) + offset;
  const int64_t rows = min(lanes, size - top);
  for (int64_t left = 0; left <= top; left += lanes) {
    const auto move = [&](int64_t height, auto across, auto down) __attribute__((always_inline)) {
      Square square{};
#pragma GCC unroll 16
      for (int row = 0; row < height; ++row) {
        const int64_t place = ((top + row) * size) + left;
        Floats values = load(first + place, across) * call.first_factor;
        if (call.second != nullptr) {
          values += load(call.second + offset + place, across) * call.second_factor;
        }
        square.rows[row] =
            values + (lane_numbers() == row ? splat(left == top ? call.diagonal : 0) : Floats{});
        store(result + offset + place, square.rows[row], across);
      }
      square.transpose();
#pragma GCC unroll 16
      for (int row = 0; row < lanes && left < top; ++row) {
        store(result + offset + ((left + row) * size) + top, square.rows[row], down);
      }
    };
    rows == lanes ? move(lanes, Whole{}, Whole{})
                  : move(rows, Part{min(lanes, size - left)}, Part{rows});
  }
}

}  // namespace

void mirror(const MirrorCall& call) {
  const int64_t bands = divide_up(call.size, lanes);
  with_f32_or_bf16(call.result, [&](auto* result) {
    parallel(call.count * bands, [&](int64_t task) {
      mirror_band(call, result, task / bands * call.size * call.size, task % bands * lanes);
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
