// Reads arrays that may be larger than memory.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/elements.h>

namespace trainer::sdk {

/// Gives all that the reader holds of an array to `visit`, in C order and in bounded memory.
inline void read_in_slabs(
    CheckpointReader& reader, const StoredArray& array,
    const std::function<void(const Slice&, std::span<const std::byte>)>& visit) {
  constexpr size_t slab_elements = size_t{8} << 20U;
  std::vector<std::byte> elements;
  for (const Slice& box : reader.held(array)) {
    for_each_slab(box, slab_elements, [&](const Slice& slab) {
      elements.resize(size_of(slab, array.dtype));
      reader.read(array.path, slab, elements);
      visit(slab, elements);
    });
  }
}

inline std::vector<double> read_reals(CheckpointReader& reader, const StoredArray& array,
                                      const Slice& box) {
  std::vector<std::byte> elements(size_of(box, array.dtype));
  reader.read(array.path, box, elements);
  std::vector<double> values(element_count(box.extent));
  decode(array.dtype, elements, values);
  return values;
}

}  // namespace trainer::sdk
