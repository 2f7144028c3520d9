// Attention with a KV cache, for too few queries to fill a tile. It appends rope(k) and v to the
// cache, and then a task computes o = softmax(scale rope(q) kᵀ) v for one query [D] of one head.
#include "../threads.h"
#include "attention_tiles.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

template <class Element>
class CachedHeads {
 public:
  CachedHeads(const AttentionCall& call, const KeyValues& cache, int64_t row)
      : call_(call),
        cache_(cache),
        mover_(call, call.documents[row]),
        row_(row),
        dim_(call.head_dim),
        earlier_(cache.lengths != nullptr ? cache.lengths[row] : cache.earlier) {}

  void keep(int64_t kv_head, int64_t token) const {
    float* const staging = thread_scratch(HeadMover::padded_dim(call_));
    const auto copy = [&](const HeadMover::Head& from, Element* head) {
      mover_.read(from, token, 1, staging);
      Element* const to = head + ((earlier_ + token) * dim_);
      for_vectors(dim_, [&](int64_t index, auto extent) {
        store(to + index, load(staging + index, extent), extent);
      });
    };
    copy(mover_.keys(call_.qkv, kv_head), keys(kv_head));
    copy(mover_.values(call_.qkv, kv_head), values(kv_head));
  }

  void attend(int64_t head, int64_t token) const {
    const int64_t seen = min(call_.window, earlier_ + token + 1);
    const int64_t skipped = (earlier_ + token + 1 - seen) * dim_;
    const int64_t kv_head = head / (call_.heads / call_.kv_heads);
    const int64_t padded = HeadMover::padded_dim(call_);
    Carver scratch(thread_scratch((2 * padded) + round_up(seen, lanes)));
    float* const query = scratch.take(padded);
    float* const output = scratch.take(padded);
    float* const weights = scratch.take(seen);
    mover_.read(mover_.queries(call_.qkv, head), token, 1, query);
    score(query, keys(kv_head) + skipped, seen, weights);
    const float total = exponentiate(
        weights, seen, call_.sinks != nullptr ? call_.sinks[head] * log2_e : -infinity);
    mix(weights, values(kv_head) + skipped, seen, output);
    mover_.write(output, token, 1, 1 / total, mover_.outputs(call_.output, head));
  }

 private:
  Element* keys(int64_t kv_head) const {
    return static_cast<Element*>(cache_.values.data) +
           (((row_ * 2 * call_.kv_heads) + kv_head) * cache_.capacity * dim_);
  }
  Element* values(int64_t kv_head) const { return keys(call_.kv_heads + kv_head); }

  void score(const float* query, const Element* key, int64_t count, float* scores) const {
    const float scale = call_.scale * log2_e;
    for (int64_t token = 0; token < count; ++token, key += dim_) {
      Floats sums{};
      for_vectors(dim_, [&](int64_t index, auto extent) {
        sums += load(query + index, extent) * load(key + index, extent);
      });
      scores[token] = sum_of(sums) * scale;
    }
    if (const float cap = call_.softcap * log2_e; cap != 0) {
      for_vectors(count, [=](int64_t index, auto extent) {
        store(scores + index, soft_cap(load(scores + index, extent), cap), extent);
      });
    }
  }

  /// Returns the softmax's denominator.
  static float exponentiate(float* scores, int64_t count, float sink) {
    const auto read = [=](int64_t index, auto extent) {
      return fill_rest(load(scores + index, extent), extent, -infinity);
    };
    Floats largest = splat(sink);
    for_vectors(count,
                [&](int64_t index, auto extent) { largest = max(largest, read(index, extent)); });
    const float peak = max_of(largest);
    Floats sums{};
    for_vectors(count, [&](int64_t index, auto extent) {
      const Floats weights = exp2(read(index, extent) - peak);
      store(scores + index, weights);
      sums += weights;
    });
    return sum_of(sums) + __builtin_exp2f(sink - peak);
  }

  void mix(const float* weights, const Element* value, int64_t count, float* output) const {
    std::memset(output, 0, round_up(dim_, lanes) * sizeof(float));
    for (int64_t token = 0; token < count; ++token, value += dim_) {
      const Floats weight = splat(weights[token]);
      for_vectors(dim_, [&](int64_t index, auto extent) {
        store(output + index, load(output + index) + (weight * load(value + index, extent)));
      });
    }
  }

  const AttentionCall& call_;
  const KeyValues& cache_;
  HeadMover mover_;
  int64_t row_;
  int64_t dim_;
  int64_t earlier_;
};

}  // namespace

void add_to_cache(const AttentionCall& call, const KeyValues& cache) {
  const int64_t tokens = call.documents[0].tokens;
  with_type(cache.values, [&]<class Element>(Element* /*values*/) {
    parallel(std::ssize(call.documents) * tokens, [&](int64_t task) {
      for (int64_t kv_head = 0; kv_head < call.kv_heads; ++kv_head) {
        CachedHeads<Element>(call, cache, task / tokens).keep(kv_head, task % tokens);
      }
    });
  });
}

void attend_cached(const AttentionCall& call, const KeyValues& cache) {
  const int64_t tokens = call.documents[0].tokens;
  with_type(cache.values, [&]<class Element>(Element* /*values*/) {
    parallel(std::ssize(call.documents) * call.heads * tokens, [&](int64_t task) {
      const int64_t head = task / tokens;
      CachedHeads<Element>(call, cache, head / call.heads).attend(head % call.heads, task % tokens);
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
