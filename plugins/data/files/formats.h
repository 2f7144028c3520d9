// Recognises the format of a data file.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "files/file_list.h"

namespace trainer::data {

/// `jsonl` is any JSON. The last two cannot be read.
enum class Format {
  text,
  jsonl,
  chat,
  csv,
  tsv,
  parquet,
  arrow,
  shard,
  u16,
  u32,
  llmc,
  megatron,
  hdf5,
  unknown_ids,
  pointer
};

/// The words of `data.detect`.
enum class Detection { content, name };

constexpr bool is_delimited(Format format) {
  return format == Format::csv || format == Format::tsv;
}

constexpr bool is_columnar(Format format) {
  return format == Format::parquet || format == Format::arrow;
}

/// Whether it is still to be tokenized.
constexpr bool is_raw(Format format) {
  return format == Format::text || format == Format::jsonl || format == Format::chat ||
         is_delimited(format) || is_columnar(format);
}

struct DataFile {
  std::filesystem::path path;
  Format format = Format::text;
  /// `data.format` has decided it.
  bool is_stated = false;
  /// The encoding of a raw file that has no byte-order mark.
  std::string encoding;
};

/// `stated` is a word of `data.format`; it decides for a file that has no signature.
DataFile recognise(const std::filesystem::path& file, std::string_view stated,
                   const std::string& encoding, Detection detection);

/// Removes the files that only describe or accompany the data among the others, and returns those
/// of them that nothing reads.
std::vector<LeftOut> remove_companions(std::vector<DataFile>& files, Detection detection);

/// Throws a Refusal unless all can be read, and are raw or of one format.
void check_formats(const std::vector<DataFile>& files);

/// For people: the path of one, or their number.
std::string name_of_files(const std::vector<DataFile>& files);
std::vector<std::filesystem::path> paths_of(const std::vector<DataFile>& files);

}  // namespace trainer::data
