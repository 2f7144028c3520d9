// Joins q [B, H, T, D] and k, v [B, G, T, D] into [B, T, H + 2G, D], with RoPE on the halves of
// each head of q and k: [a, b] becomes [a cos - b sin, b cos + a sin]. The backward pass negates
// sin.
#include "reduce.h"

namespace trainer::cuda {
namespace {

// The part of a head that the threads cover; with a rotation, each also takes the other half.
constexpr int span_of(const JoinHeads& call) {
  return call.rotary != nullptr ? call.head_dim / 2 : call.head_dim;
}

constexpr int head_count(const JoinHeads& call) {
  return call.queries.count + call.keys.count + call.values.count;
}

// A block takes a token.
template <class Element, int Size>
__global__ void join_kernel(JoinHeads call) {
  const unsigned row = blockIdx.x / static_cast<unsigned>(call.tokens);
  const unsigned token = blockIdx.x % static_cast<unsigned>(call.tokens);
  const int span = span_of(call);
  const int packs = span / Size;
  const int rotated = call.queries.count + call.keys.count;
  for (int item = threadIdx.x; item < head_count(call) * packs; item += blockDim.x) {
    const int head = item / packs;
    const int column = item % packs * Size;
    const bool is_query = head < call.queries.count;
    const Heads source = is_query ? call.queries : (head < rotated ? call.keys : call.values);
    const int in_source = head - (is_query ? 0 : (head < rotated ? call.queries.count : rotated));
    const Element* const from = static_cast<const Element*>(source.data) + (row * source.row_step) +
                                (token * source.token_step) + (in_source * source.head_step) +
                                column;
    Element* const to = static_cast<Element*>(call.joined) +
                        (((int64_t{blockIdx.x} * head_count(call)) + head) * call.head_dim) +
                        column;
    const Floats<Size> low = load<Size>(from);
    if (call.rotary == nullptr) {
      store(to, low);
      continue;
    }
    const Floats<Size> high = load<Size>(from + span);
    if (head >= rotated) {
      store(to, low);
      store(to + span, high);
      continue;
    }
    const float* const rotation =
        call.rotary + (call.positions[blockIdx.x] * call.head_dim) + column;
    const Floats<Size> cosine = load<Size>(rotation);
    const Floats<Size> sine = load<Size>(rotation + span);
    store(to, each<Size>([&](int i) {
            return (low[i] * cosine[i]) - (high[i] * sine[i] * call.direction);
          }));
    store(to + span, each<Size>([&](int i) {
            return (high[i] * cosine[i]) + (low[i] * sine[i] * call.direction);
          }));
  }
}

int64_t extents_of(const Heads& heads) {
  return heads.row_step | heads.head_step | heads.token_step | (is_aligned(heads.data) ? 0 : 1);
}

}  // namespace

void join_heads(const JoinHeads& call) {
  const int64_t extents =
      span_of(call) | extents_of(call.queries) | extents_of(call.keys) | extents_of(call.values);
  with_packs(call.type, extents, [&](auto element, auto size) {
    constexpr int pack_size = decltype(size)::value;
    const int threads = threads_for(int64_t{head_count(call)} * span_of(call), pack_size, 512);
    launch(join_kernel<decltype(element), pack_size>, {call.rows * call.tokens, 1, threads}, call);
  });
}

}  // namespace trainer::cuda
