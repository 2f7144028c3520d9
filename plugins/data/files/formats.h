// Telling what a file holds.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace trainer::data {

enum class Format { text, jsonl, chat, shard, u16, u32, llmc, megatron, hdf5 };

/// Whether it is still to be tokenized.
constexpr bool is_raw(Format format) {
  return format == Format::text || format == Format::jsonl || format == Format::chat;
}

struct DataFile {
  std::filesystem::path path;
  Format format = Format::text;
};

/// All raw, or all of one format, without the files that only accompany data. `stated` is a
/// word of `data.format`; it decides for those that have no signature.
std::vector<DataFile> recognise(const std::vector<std::filesystem::path>& files,
                                std::string_view stated);

std::vector<std::filesystem::path> paths_of(const std::vector<DataFile>& files);

}  // namespace trainer::data
