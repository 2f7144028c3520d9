// Moves tokens x to the rows y of their experts and back. Route k of token n has the row r[n, k]
// and the gate g[n, k]. Each of the first two is the backward pass of the other.
//   spread: y[r[n, k]] = g[n, k] x[n]      combine: x[n] = sum over k of g[n, k] y[r[n, k]]
//   gate_gradients: dg[n, k] = dx[n] · y[r[n, k]]
#include "../threads.h"
#include "simd.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

template <class Body>
void for_tokens(const RoutesCall& call, Body body) {
  parallel_ranges(call.tokens, rows_per_task(call.width), [&](int64_t first, int64_t end) {
    for (int64_t token = first; token < end; ++token) {
      body(token * call.width, token * call.active, (token + 1) * call.active);
    }
  });
}

float gate_of(const RoutesCall& call, int64_t route) {
  return call.gates != nullptr ? call.gates[route] : 1;
}

}  // namespace

void spread(const RoutesCall& call, Values of_tokens, Values of_rows) {
  with_type(of_tokens, [&](const auto* tokens) {
    for_tokens(call, [&](int64_t offset, int64_t first, int64_t end) {
      for (int64_t route = first; route < end; ++route) {
        auto* const row = typed_like(tokens, of_rows) + (call.rows[route] * call.width);
        const float gate = gate_of(call, route);
        for_vectors(call.width, [&](int64_t index, auto extent) {
          store(row + index, load(tokens + offset + index, extent) * gate, extent);
        });
      }
    });
  });
}

void combine(const RoutesCall& call, Values of_rows, Values of_tokens) {
  with_type(of_rows, [&](const auto* rows) {
    for_tokens(call, [&](int64_t offset, int64_t first, int64_t end) {
      for_vectors(call.width, [&](int64_t index, auto extent) {
        Floats sums{};
        for (int64_t route = first; route < end; ++route) {
          sums +=
              load(rows + (call.rows[route] * call.width) + index, extent) * gate_of(call, route);
        }
        store(typed_like(rows, of_tokens) + offset + index, sums, extent);
      });
    });
  });
}

void gate_gradients(const RoutesCall& call, Values of_rows, Values token_gradient, float* result) {
  with_type(of_rows, [&](const auto* rows) {
    for_tokens(call, [&](int64_t offset, int64_t first, int64_t end) {
      for (int64_t route = first; route < end; ++route) {
        result[route] = dot_product(rows + (call.rows[route] * call.width),
                                    typed_like(rows, token_gradient) + offset, call.width);
      }
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
