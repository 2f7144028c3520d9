#include "lz4_chunk.h"

#include <algorithm>
#include <format>

#include <lz4.h>

#include <trainer/sdk/io/bytes.h>

namespace trainer::mdl {

void decode_lz4_chunk(std::string_view chunk, std::span<std::byte> elements,
                      std::string_view where) {
  sdk::ByteReader bytes(chunk, where);
  if (const uint64_t claimed = bytes.big_endian(8); claimed != elements.size()) {
    sdk::damaged(where, std::format("an LZ4 chunk claims {} bytes, where its shape has {}", claimed,
                                    elements.size()));
  }
  const uint64_t block_size = bytes.big_endian(4);
  while (!elements.empty()) {
    const size_t size = std::min<size_t>(block_size, elements.size());
    const std::string_view block = bytes.take(bytes.big_endian(4));
    char* plain = reinterpret_cast<char*>(elements.data());
    if (size > 0 && block.size() == size) {
      block.copy(plain, size);
    } else if (size == 0 || std::max(size, block.size()) > LZ4_MAX_INPUT_SIZE ||
               LZ4_decompress_safe(block.data(), plain, static_cast<int>(block.size()),
                                   static_cast<int>(size)) != static_cast<int>(size)) {
      sdk::damaged(where, std::format("an LZ4 block does not decode to its {} bytes", size));
    }
    elements = elements.subspan(size);
  }
}

}  // namespace trainer::mdl
