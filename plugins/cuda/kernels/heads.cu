// Joins q [B, H, T, D] and k, v [B, G, T, D] into [B, T, H + 2G, D], with RoPE on q and k. A thread
// writes only what it has read itself, so this also works in place.
#include "heads.h"

namespace trainer::cuda {
namespace {

// The part of a head that the threads cover; with a rotation, each also takes the other half.
constexpr int span_of(const JoinHeads& call) {
  return call.rotary != nullptr ? call.head_dim / 2 : call.head_dim;
}

// A block takes a token.
template <class Element, int Size>
__global__ void join_kernel(JoinHeads call) {
  const int span = span_of(call);
  const int packs = span / Size;
  for (int item = threadIdx.x; item < head_count(call) * packs; item += blockDim.x) {
    const int head = item / packs;
    const int column = item % packs * Size;
    const Element* const from = source_of<Element>(call, blockIdx.x, head) + column;
    Element* const to = target_of<Element>(call, blockIdx.x, head) + column;
    if (call.rotary == nullptr) {
      store(to, load<Size>(from));
      continue;
    }
    const Halves<Size> values = load_halves<Size>(from, span);
    store_halves(to, span,
                 head < rotated_count(call) ? rotated(values, call, blockIdx.x, column) : values);
  }
}

}  // namespace

void join_heads(const JoinHeads& call) {
  with_packs(call.type, span_of(call) | extents_of(call), [&](auto element, auto size) {
    constexpr int pack_size = decltype(size)::value;
    const int threads = threads_for(int64_t{head_count(call)} * span_of(call), pack_size, 512);
    launch(join_kernel<decltype(element), pack_size>, {call.rows * call.tokens, 1, threads}, call);
  });
}

}  // namespace trainer::cuda
