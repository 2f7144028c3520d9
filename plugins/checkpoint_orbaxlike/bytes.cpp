#include "bytes.h"

#include <format>
#include <memory>
#include <new>

#include <zstd.h>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

namespace trainer::orbax {

void damaged(std::string_view where, std::string_view what) {
  throw Damage(std::format("{} is damaged: {}", where, what));
}

void unsupported(std::string_view where, std::string_view what) {
  throw Refusal(std::format(
      "{} uses {}, which this version cannot read; save it again from Orbax with use_ocdbt and "
      "use_zarr3 set and nothing else changed from the defaults",
      where, what));
}

std::string_view without_crc(std::string_view bytes, std::string_view where) {
  if (bytes.size() < crc_size) {
    damaged(where, "it is too short to hold its checksum");
  }
  const std::string_view covered = bytes.substr(0, bytes.size() - crc_size);
  if (ByteReader(bytes.substr(covered.size()), where).fixed<uint32_t>() != sdk::crc32c(covered)) {
    damaged(where, "its checksum does not match");
  }
  return covered;
}

std::string decompress_zstd(std::string_view frames, size_t size_limit, std::string_view where) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     &ZSTD_freeDCtx);
  if (!context) {
    throw std::bad_alloc();
  }
  constexpr size_t first_size = 65536;
  std::string bytes;
  ZSTD_inBuffer input{frames.data(), frames.size(), 0};
  ZSTD_outBuffer output{nullptr, 0, 0};
  for (;;) {
    if (output.pos == bytes.size()) {
      bytes.resize(std::min(std::max(first_size, 4 * bytes.size()), size_limit + 1));
      output = {bytes.data(), bytes.size(), output.pos};
    }
    const size_t awaited = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(awaited) != 0) {
      damaged(where, std::format("zstd says \"{}\"", ZSTD_getErrorName(awaited)));
    }
    if (output.pos > size_limit) {
      damaged(where, std::format("it decompresses to more than {} bytes", size_limit));
    }
    if (input.pos == input.size && awaited == 0) {
      bytes.resize(output.pos);
      return bytes;
    }
    if (input.pos == input.size && output.pos < output.size) {
      damaged(where, "its compressed data is cut short");
    }
  }
}

void put_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80U; value >>= 7U) {
    bytes += static_cast<char>(value | 0x80U);
  }
  bytes += static_cast<char>(value);
}

std::string_view ByteReader::take(uint64_t count) {
  if (count > rest_.size()) {
    damaged(where_, "it is cut short");
  }
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t ByteReader::varint() {
  uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const uint64_t byte = fixed<uint8_t>();
    if (shift == 63 && byte > 1) {
      damaged(where_, "a number has more than 64 bits");
    }
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80U) {
      return value;
    }
  }
}

}  // namespace trainer::orbax
