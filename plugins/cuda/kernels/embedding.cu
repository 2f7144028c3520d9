// y[t] = table[id[t]] + position_table[position[t]], from [V, C] to [BT, C]; dtable[id[t]] +=
// dy[t].
// The backward pass goes over the tokens sorted by id. A run of equal ids is cut at every multiple
// of `lookup_piece`; its later pieces are summed first, and the block at its start adds them up.
#include "reduce.h"

namespace trainer::cuda {
namespace {

constexpr int most_threads = 256;

template <int Size, class Body>
__device__ void for_columns(int64_t width, Body body) {
  for (int64_t column = int64_t{threadIdx.x} * Size; column < width;
       column += int64_t{blockDim.x} * Size) {
    body(column);
  }
}

template <class Element, int Size>
__global__ void look_up_kernel(Lookup call) {
  const int64_t token = blockIdx.x;
  for_columns<Size>(call.width, [&](int64_t column) {
    const auto row_of = [&](const void* table, const int64_t* ids) {
      return load<Size>(static_cast<const Element*>(table) + (ids[token] * call.width) + column);
    };
    Floats<Size> values = row_of(call.table, call.ids);
    if (call.position_table != nullptr) {
      values = values + row_of(call.position_table, call.positions);
    }
    store(call.result + (token * call.width) + column, values);
  });
}

__device__ bool starts_run(const LookupBackward& call, int64_t place) {
  return place == 0 || call.sorted_ids[place - 1] != call.sorted_ids[place];
}

template <int Size>
__device__ Floats<Size> sum_piece(const LookupBackward& call, int64_t place, int64_t column) {
  Floats<Size> sums{};
  do {
    sums = sums + load<Size>(call.result_gradient + (call.order[place] * call.width) + column);
    ++place;
  } while (place % lookup_piece != 0 && place < call.tokens && !starts_run(call, place));
  return sums;
}

template <int Size>
__global__ void later_pieces_kernel(LookupBackward call) {
  if (const int64_t place = blockIdx.x * lookup_piece; !starts_run(call, place)) {
    for_columns<Size>(call.width, [&](int64_t column) {
      store(call.scratch + (blockIdx.x * call.width) + column,
            sum_piece<Size>(call, place, column));
    });
  }
}

template <int Size>
__global__ void runs_kernel(LookupBackward call) {
  const int64_t place = blockIdx.x;
  if (!starts_run(call, place)) {
    return;
  }
  const int64_t id = call.sorted_ids[place];
  for_columns<Size>(call.width, [&](int64_t column) {
    Floats<Size> sums = sum_piece<Size>(call, place, column);
    for (int64_t piece = (place / lookup_piece) + 1;
         piece * lookup_piece < call.tokens && call.sorted_ids[piece * lookup_piece] == id;
         ++piece) {
      sums = sums + load<Size>(call.scratch + (piece * call.width) + column);
    }
    float* const to = call.table_gradient + (id * call.width) + column;
    store(to, load<Size>(to) + sums);
  });
}

}  // namespace

void look_up(const Lookup& lookup) {
  const int size = lookup.width % 4 == 0 ? 4 : 1;
  with_type(lookup.table_type, [&](auto element) {
    using Element = decltype(element);
    launch(size == 4 ? look_up_kernel<Element, 4> : look_up_kernel<Element, 1>,
           {lookup.tokens, 1, threads_for(lookup.width, size, most_threads)}, lookup);
  });
}

void look_up_backward(const LookupBackward& lookup) {
  const int size = lookup.width % 4 == 0 ? 4 : 1;
  const int threads = threads_for(lookup.width, size, most_threads);
  launch(size == 4 ? later_pieces_kernel<4> : later_pieces_kernel<1>,
         {divide_up(lookup.tokens, lookup_piece), 1, threads}, lookup);
  launch(size == 4 ? runs_kernel<4> : runs_kernel<1>, {lookup.tokens, 1, threads}, lookup);
}

}  // namespace trainer::cuda
