// One .safetensors file: the header's length, the header as JSON, and the tensors without gaps.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/io/file.h>

namespace trainer::hf {

struct PlacedTensor {
  /// Its path is its name alone.
  StoredArray array;
  /// From the start of the file.
  uint64_t offset = 0;
};

uint64_t bytes_in(const StoredArray& array);

/// In the order in which they lie. Throws Damage unless they cover the file exactly.
std::vector<PlacedTensor> read_header(const sdk::File& file);

/// All that comes before the elements of these arrays, which follow in this order.
std::string header_for(std::span<const StoredArray> arrays);

}  // namespace trainer::hf
