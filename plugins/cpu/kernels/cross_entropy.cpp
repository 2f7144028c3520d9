// Softmax and cross-entropy of the logits z, [BT, V]. A token's logits stay in the L2 cache:
//   loss = weight (log(sum(exp(z))) - z[target]),  dz = dloss weight (softmax(z) - onehot(target))
// Under a soft cap, z is the capped logit, and dz is multiplied by the cap's slope.
#include "../threads.h"
#include "functions.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

template <class Element>
float logit_at(const Element* logits, int64_t index) {
  return load(logits + index, Part{1})[0];
}

template <class Element>
float largest_of(const Element* logits, int64_t count) {
  Floats largest = splat(-infinity);
  for_vectors(count, [&](int64_t index, auto extent) {
    largest = max(fill_rest(load(logits + index, extent), extent, -infinity), largest);
  });
  return max_of(largest);
}

template <bool IsCapped, class Element>
void score_token(const CrossEntropyCall& call, Element* logits, int64_t token) {
  const int64_t count = call.logits.columns;
  const int64_t target = call.targets[token];
  const float weight = call.weights[token];
  const float cap = call.softcap;
  const auto capped = [=](Floats logit) { return IsCapped ? soft_cap(logit, cap) : logit; };
  const auto sloped = [=](Floats gradient, Floats logit) {
    return IsCapped ? gradient * soft_cap_slope(logit, cap) : gradient;
  };
  const float at_target = logit_at(logits, target);
  const float peak = largest_of(logits, count);
  if (call.correct != nullptr) {
    const bool is_first_largest = at_target == peak && largest_of(logits, target) < peak;
    call.correct[token] = is_first_largest ? weight : 0;
  }

  const Floats target_logit = capped(splat(at_target));
  const float largest = capped(splat(peak))[0];
  const auto exponential = [=](Floats logit) { return exp2((logit - largest) * log2_e); };
  // Only fp32 logits can hold their exponentials for the next loop; 16 bits are too coarse.
  constexpr bool keeps_exponentials = sizeof(Element) == sizeof(float) && !IsCapped;
  Floats sums{};
  for_vectors(count, [&](int64_t index, auto extent) {
    const Floats values = fill_rest(exponential(capped(load(logits + index, extent))), extent, 0);
    sums += values;
    if constexpr (keeps_exponentials) {
      store(logits + index, values, extent);
    }
  });
  const float sum = sum_of(sums);
  call.losses[token] = weight * (__builtin_logf(sum) + (largest - target_logit[0]));
  if (call.loss_gradient == nullptr) {
    return;
  }

  const float gradient = *call.loss_gradient * weight;
  const float scale = gradient / sum;
  for_vectors(count, [=](int64_t index, auto extent) {
    const Floats values = capped(load(logits + index, extent));
    store(logits + index,
          sloped((keeps_exponentials ? values : exponential(values)) * scale, values), extent);
  });
  store(logits + target, sloped((exponential(target_logit) * scale) - gradient, target_logit),
        Part{1});
}

}  // namespace

void cross_entropy(const CrossEntropyCall& call) {
  const Matrix& logits = call.logits;
  with_type(logits.values, [&](auto* values) {
    parallel_ranges(logits.rows, rows_per_task(logits.columns), [&](int64_t first, int64_t end) {
      for (int64_t token = first; token < end; ++token) {
        auto* const row = values + (token * logits.row_step);
        call.softcap != 0 ? score_token<true>(call, row, token)
                          : score_token<false>(call, row, token);
      }
    });
  });
}

void take_targets(const Matrix& matrix, const int64_t* targets, float* taken) {
  with_type(matrix.values, [&](auto* values) {
    for (int64_t token = 0; token < matrix.rows; ++token) {
      auto* const row = values + (token * matrix.row_step);
      taken[token] = logit_at(row, targets[token]);
      store(row + targets[token], Floats{}, Part{1});
    }
  });
}

// One task owns each row of the result, and adds to it in the order of the tokens.
void add_target_terms(const TargetTerms& terms) {
  const int64_t owners = thread_count();
  with_type(terms.from.values, [&](const auto* from) {
    with_type(terms.to.values, [&](auto* to) {
      parallel(owners, [&](int64_t owner) {
        for (int64_t token = 0; token < std::ssize(terms.targets); ++token) {
          const int64_t target = terms.targets[token];
          const auto [source, row] =
              terms.to_targets ? std::pair(token, target) : std::pair(target, token);
          const auto* const addend = from + (source * terms.from.row_step);
          auto* const sum = to + (row * terms.to.row_step);
          for_vectors(row % owners == owner ? terms.to.columns : 0, [&](int64_t index,
                                                                        auto extent) {
            store(sum + index,
                  load(sum + index, extent) + (terms.factors[token] * load(addend + index, extent)),
                  extent);
          });
        }
      });
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
