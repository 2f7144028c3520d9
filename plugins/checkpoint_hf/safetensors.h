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
  /// Its path has one key, which is the tensor's name.
  StoredArray array;
  /// Counted from the start of the file.
  uint64_t offset = 0;
};

/// Returns the tensors in the order of the file. Throws Damage unless they cover it exactly.
std::vector<PlacedTensor> read_header(const sdk::File& file);

/// The bytes that precede the elements of these arrays, which must follow in this order.
std::string header_for(std::span<const StoredArray> arrays);

}  // namespace trainer::hf
