// Finds and rotates the heads of a JoinHeads. Its heads count through the queries, the keys and the
// values, and its tokens through all sequences.
#pragma once

#include "reduce.h"

namespace trainer::cuda {

/// A pack from the first half of a head, and the pack that RoPE pairs with it.
template <int Size>
struct Halves {
  Floats<Size> low;
  Floats<Size> high;

  __device__ Halves operator+(const Halves& other) const {
    return {low + other.low, high + other.high};
  }
  __device__ Halves operator*(const Halves& other) const {
    return {low * other.low, high * other.high};
  }
  __device__ Halves operator*(float factor) const {
    const Floats<Size> factors = each<Size>([&](int) { return factor; });
    return {low * factors, high * factors};
  }
};

template <int Size, class Element>
__device__ Halves<Size> load_halves(const Element* low, int half) {
  return {load<Size>(low), load<Size>(low + half)};
}

template <int Size, class Element>
__device__ void store_halves(Element* low, int half, const Halves<Size>& values) {
  store(low, values.low);
  store(low + half, values.high);
}

constexpr int rotated_count(const JoinHeads& call) {
  return call.queries.count + call.keys.count;
}

constexpr int head_count(const JoinHeads& call) {
  return rotated_count(call) + call.values.count;
}

template <class Element>
__device__ const Element* source_of(const JoinHeads& call, unsigned token, int head) {
  const bool is_query = head < call.queries.count;
  const bool is_value = head >= rotated_count(call);
  const Heads source = is_query ? call.queries : (is_value ? call.values : call.keys);
  const int in_source =
      head - (is_query ? 0 : (is_value ? rotated_count(call) : call.queries.count));
  const auto tokens = static_cast<unsigned>(call.tokens);
  return static_cast<const Element*>(source.data) + (token / tokens * source.row_step) +
         (token % tokens * source.token_step) + (in_source * source.head_step);
}

__device__ inline int64_t offset_of(const JoinHeads& call, unsigned token, int head) {
  return (token * call.joined_step) + (int64_t{head} * call.head_dim);
}

template <class Element>
__device__ Element* target_of(const JoinHeads& call, unsigned token, int head) {
  return static_cast<Element*>(call.joined) + offset_of(call, token, head);
}

/// [a, b] becomes [a cos - b sin, b cos + a sin]. The backward pass negates sin.
template <int Size>
__device__ Halves<Size> rotated(const Halves<Size>& values, const JoinHeads& call, unsigned token,
                                int column) {
  if (call.rotary == nullptr) {
    return values;
  }
  const Halves<Size> turn = load_halves<Size>(
      call.rotary + (call.positions[token] * call.head_dim) + column, call.head_dim / 2);
  return {each<Size>([&](int i) {
            return (values.low[i] * turn.low[i]) - (values.high[i] * turn.high[i] * call.direction);
          }),
          each<Size>([&](int i) {
            return (values.high[i] * turn.low[i]) + (values.low[i] * turn.high[i] * call.direction);
          })};
}

/// All that a pack's size must divide, ORed, but for the head's own width.
inline int64_t extents_of(const JoinHeads& call) {
  const auto of = [](const Heads& heads) {
    return heads.row_step | heads.head_step | heads.token_step | (is_aligned(heads.data) ? 0 : 1);
  };
  return of(call.queries) | of(call.keys) | of(call.values);
}

}  // namespace trainer::cuda
