#include "text/text_file.h"

#include <algorithm>
#include <format>
#include <new>
#include <span>
#include <string_view>

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <trainer/api/error.h>

namespace trainer::data {

/// Takes streams that follow each other, as `cat` joins them.
class Decompressor {
 public:
  virtual ~Decompressor() = default;

  /// Shortens both by what it has used. Returns what is wrong with the input, or null.
  virtual const char* run(std::string_view& input, std::span<char>& output) = 0;

  bool is_between_streams = false;
};

namespace {

constexpr const char* encoding_remedy =
    "give plain text in UTF-8, or name the file's encoding as data.encoding, such as windows-1252, "
    "UTF-16LE or UTF-16BE; \"bytes\" keeps invalid bytes as they are. A run that an earlier "
    "release "
    "began on a file in UTF-16 resumes with the same data once data.encoding names it";

class Gzip final : public Decompressor {
 public:
  Gzip() {
    constexpr int with_gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + with_gzip_header) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  ~Gzip() override { inflateEnd(&stream_); }

  const char* run(std::string_view& input, std::span<char>& output) override {
    if (is_between_streams) {
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = output.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    input.remove_prefix(input.size() - stream_.avail_in);
    output = output.last(stream_.avail_out);
    is_between_streams = status == Z_STREAM_END;
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR) {
      return nullptr;
    }
    return stream_.msg != nullptr ? stream_.msg : zError(status);
  }

 private:
  z_stream stream_{};
};

class Zstd final : public Decompressor {
 public:
  Zstd() {
    constexpr int longest_window = 31;  // Large corpora are often packed with --long=31.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, longest_window);
  }

  const char* run(std::string_view& input, std::span<char>& output) override {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &to, &from);
    input.remove_prefix(from.pos);
    output = output.subspan(to.pos);
    is_between_streams = status == 0;
    return ZSTD_isError(status) != 0 ? ZSTD_getErrorName(status) : nullptr;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

std::unique_ptr<Decompressor> decompressor_for(const sdk::File& file) {
  const std::string beginning = file.read_at(0, std::min<uint64_t>(file.size(), 4));
  if (beginning.starts_with("\x1F\x8B")) {
    return std::make_unique<Gzip>();
  }
  // pzstd begins with a frame that is to be skipped.
  const bool is_zstd = beginning == "\x28\xB5\x2F\xFD" || beginning == "\x50\x2A\x4D\x18";
  return is_zstd ? std::make_unique<Zstd>() : nullptr;
}

}  // namespace

bool is_compressed(const std::filesystem::path& file) {
  return decompressor_for(sdk::File::open(file)) != nullptr;
}

TextFile::TextFile(const std::filesystem::path& path, const std::string& encoding,
                   size_t block_size, sdk::LineEnds line_ends)
    : file_(sdk::File::open(path)),
      size_(file_.size()),
      block_size_(block_size),
      decompressor_(decompressor_for(file_)),
      cleaner_(path.string(), encoding, encoding_remedy, line_ends) {}

TextFile::~TextFile() = default;

std::string TextFile::next_block() {
  const std::string bytes = decompressor_ ? next_unpacked() : next_stored();
  has_ended_ = bytes.size() < block_size_;
  return cleaner_.clean(bytes, has_ended_);
}

std::string TextFile::next_stored() {
  std::string bytes = file_.read_at(offset_, std::min<uint64_t>(block_size_, size_ - offset_));
  offset_ += bytes.size();
  return bytes;
}

std::string TextFile::next_unpacked() {
  std::string bytes(block_size_, '\0');
  std::span<char> room(bytes);
  while (!room.empty()) {
    if (packed_used_ == packed_.size()) {
      packed_ = next_stored();
      packed_used_ = 0;
    }
    if (packed_.empty() && decompressor_->is_between_streams) {
      break;
    }
    std::string_view input = std::string_view(packed_).substr(packed_used_);
    const size_t room_before = room.size();
    const char* fault = decompressor_->run(input, room);
    packed_used_ = packed_.size() - input.size();
    if (packed_.empty() && room.size() == room_before && !decompressor_->is_between_streams) {
      fault = "it is cut short";
    }
    if (fault != nullptr) {
      throw Refusal(
          std::format("cannot unpack {}: {}; copy it again", file_.path().string(), fault));
    }
  }
  bytes.resize(bytes.size() - room.size());
  return bytes;
}

}  // namespace trainer::data
