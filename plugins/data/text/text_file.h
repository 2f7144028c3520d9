// Reads the clean text of a file, compressed or not, a block at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>

namespace trainer::data {

class Decompressor;

/// Whether its first bytes are those of gzip or zstd.
bool is_compressed(const std::filesystem::path& file);

class TextFile {
 public:
  static constexpr size_t usual_block_size = 1U << 20U;

  /// `encoding` comes from `sdk::find_encoding`.
  TextFile(const std::filesystem::path& path, const std::string& encoding,
           size_t block_size = usual_block_size, sdk::LineEnds line_ends = sdk::LineEnds::plain);
  ~TextFile();

  bool has_ended() const { return has_ended_; }
  std::string next_block();
  /// It counts compressed bytes, for the progress bar.
  uint64_t bytes_read() const { return offset_; }

 private:
  std::string next_stored();
  std::string next_unpacked();

  sdk::File file_;
  uint64_t size_;
  size_t block_size_;
  uint64_t offset_ = 0;
  bool has_ended_ = false;
  std::unique_ptr<Decompressor> decompressor_;
  std::string packed_;
  size_t packed_used_ = 0;
  sdk::TextCleaner cleaner_;
};

}  // namespace trainer::data
