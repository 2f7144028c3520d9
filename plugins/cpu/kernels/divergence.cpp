// The divergence of p = softmax(z / T) from a teacher's q, for the logits z, [BT, V]:
//   β = 0:      loss = KL(q, p),                       dz = (p - q) / T
//   otherwise:  loss = β KL(q, m) + (1 - β) KL(p, m),  dz = (1 - β) p (log(p / m) - KL(p, m)) / T
// Here m = β q + (1 - β) p. At β = 1 the loss is KL(p, q), and so dz lacks the factor 1 - β. A
// token's logarithms stay in the L2 cache, and are to base 2.
#include "../threads.h"
#include "functions.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

/// What fills the last vector: a logarithm whose power is 0, and whose differences are finite.
constexpr float negligible = -1e30F;

void store_logarithms(const Matrix& logits, int64_t token, float temperature, float* to) {
  Floats largest = splat(negligible);
  with_type(logits.values, [&](const auto* values) {
    for_vectors(logits.columns, [&](int64_t index, auto extent) {
      const Floats scaled = fill_rest(
          load(values + (token * logits.row_step) + index, extent) * (log2_e / temperature), extent,
          negligible);
      largest = max(scaled, largest);
      store(to + index, scaled);
    });
  });
  const float peak = max_of(largest);
  Floats sums{};
  for (int64_t index = 0; index < logits.columns; index += lanes) {
    sums += exp2(load(to + index) - peak);
  }
  const float log_sum = __builtin_log2f(sum_of(sums));
  for (int64_t index = 0; index < logits.columns; index += lanes) {
    store(to + index, load(to + index) - peak - log_sum);
  }
}

/// log2(2^a + 2^b), by the series of log(1 + x) = 2 atanh(x / (2 + x)), for x up to 1.
Floats log_of_sum(Floats a, Floats b) {
  const Floats larger = max(a, b);
  const Floats smaller = exp2(min(a, b) - larger);
  const Floats ratio = smaller / (2 + smaller);
  Floats series{};
#pragma GCC unroll 7
  for (int power = 13; power > 0; power -= 2) {
    series = (series * ratio * ratio) + (2 * log2_e / static_cast<float>(power));
  }
  return larger + (series * ratio);
}

void compare_token(const DivergenceCall& call, int64_t token) {
  const int64_t count = call.logits.columns;
  const float beta = call.beta;
  float* const student = thread_scratch(2 * round_up(count, lanes));
  float* const other = student + round_up(count, lanes);
  store_logarithms(call.logits, token, call.temperature, student);
  store_logarithms(call.teacher_logits, token, call.temperature, other);

  // The teacher's logarithms give way to p - q, or to those of p / m.
  const float log_share = __builtin_log2f(1 - beta);
  const float log_beta = __builtin_log2f(beta);
  Floats of_student{};
  Floats of_teacher{};
  for (int64_t index = 0; index < count; index += lanes) {
    const Floats mine = load(student + index);
    const Floats its = load(other + index);
    const Floats mixture =
        beta == 0 ? mine : (beta == 1 ? its : log_of_sum(mine + log_share, its + log_beta));
    const Floats p = exp2(mine);
    const Floats q = exp2(its);
    of_student += p * (mine - mixture);
    of_teacher += q * (its - mixture);
    store(student + index, p);
    store(other + index, beta == 0 ? p - q : mine - mixture);
  }
  const float student_share = beta == 1 ? 1 : 1 - beta;
  const float mean = sum_of(of_student);
  const float weight = call.weights[token];
  call.losses[token] =
      weight * ((student_share * mean) + ((beta == 0 ? 1 : beta) * sum_of(of_teacher))) / log2_e;
  if (call.loss_gradient == nullptr) {
    return;
  }
  const float scale = *call.loss_gradient * weight * student_share / call.temperature;
  with_type(call.logits.values, [&](auto* values) {
    for_vectors(count, [&](int64_t index, auto extent) {
      const Floats kept = load(other + index);
      store(values + (token * call.logits.row_step) + index,
            beta == 0 ? kept * scale : load(student + index) * (kept - mean) * (scale / log2_e),
            extent);
    });
  });
}

}  // namespace

void divergence(const DivergenceCall& call) {
  parallel_ranges(call.logits.rows, rows_per_task(call.logits.columns),
                  [&](int64_t first, int64_t end) {
                    for (int64_t token = first; token < end; ++token) {
                      compare_token(call, token);
                    }
                  });
}

}  // namespace trainer::cpu::TRAINER_ISA
