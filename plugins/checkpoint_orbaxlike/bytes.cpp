#include "bytes.h"

#include <format>
#include <memory>
#include <new>

#include <zstd.h>

#include <trainer/api/error.h>

namespace trainer::orbax {

void unsupported(std::string_view where, std::string_view what) {
  throw Refusal(std::format(
      "{} uses {}, which this version cannot read; restore it in Orbax, and save it again with "
      "the default settings",
      where, what));
}

std::string compress_zstd(std::span<const std::byte> bytes) {
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size =
      ZSTD_compress(frame.data(), frame.size(), bytes.data(), bytes.size(), zstd_level);
  if (ZSTD_isError(size) != 0) {
    throw Error(std::format("zstd cannot compress a chunk: {}", ZSTD_getErrorName(size)));
  }
  frame.resize(size);
  return frame;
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

}  // namespace trainer::orbax
