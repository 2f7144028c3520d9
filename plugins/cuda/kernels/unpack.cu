// w = scale share(code), for a weight [rows, columns] in nf4 or int8; see the API's packing.h.
#include "tiles.h"

namespace trainer::cuda {
namespace {

constexpr int nf4_codes = nf4_values.size();

struct UnpackingWithTable {
  Unpacking call;
  float nf4[nf4_codes];
};

// A pack of the result lies within one run of 16 values, whose codes are next to each other.
template <class Element, int Size>
__global__ void unpack_kernel(UnpackingWithTable arguments) {
  // Lanes would take turns to read different entries of an argument.
  __shared__ float nf4[nf4_codes];
  if (threadIdx.x < nf4_codes) {
    nf4[threadIdx.x] = arguments.nf4[threadIdx.x];
  }
  __syncthreads();
  const Unpacking& call = arguments.call;
  const int64_t row_bytes = packed_bytes(call.packing, call.columns);
  for_tiles<Size>({call.type, call.rows, call.columns}, [&](int64_t row, int64_t column) {
    const uint8_t* const block = static_cast<const uint8_t*>(call.blocks) + (row * row_bytes) +
                                 (column / packed_block * block_bytes(call.packing));
    const float scale = *reinterpret_cast<const float*>(block);
    const int first = static_cast<int>(column % packed_block);
    const bool is_nf4 = call.packing == Packing::nf4;
    const uint8_t* const bytes =
        block + packed_scale_bytes + (is_nf4 ? (first / 32 * 16) + (first % 16) : first);
    // Blocks are aligned to four bytes only.
    struct alignas(Size < 4 ? 1 : 4) Codes {
      uint8_t items[Size];
    };
    const Codes codes = *reinterpret_cast<const Codes*>(bytes);
    store(static_cast<Element*>(call.result) + (row * call.columns) + column,
          each<Size>([&](int i) {
            const uint8_t code = codes.items[i];
            return scale * (is_nf4 ? nf4[(code >> (first / 16 % 2 * 4)) & 15]
                                   : share_of_code(Packing::int8,
                                                   static_cast<float>(static_cast<int8_t>(code))));
          }));
    return Floats<Size>{};
  });
}

}  // namespace

void unpack(const Unpacking& call) {
  UnpackingWithTable arguments{call};
  for (int code = 0; code < nf4_codes; ++code) {
    arguments.nf4[code] = nf4_values[code];
  }
  with_packs(call.type, call.columns, [&](auto element, auto size) {
    launch(unpack_kernel<decltype(element), decltype(size)::value>,
           tile_grid({call.type, call.rows, call.columns}, size, false), arguments);
  });
}

}  // namespace trainer::cuda
