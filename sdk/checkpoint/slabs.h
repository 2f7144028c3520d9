#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/box.h>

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

}  // namespace trainer::sdk
