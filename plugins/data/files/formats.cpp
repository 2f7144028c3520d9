#include "files/formats.h"

#include <algorithm>
#include <cctype>
#include <format>
#include <optional>
#include <set>
#include <string>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "files/foreign_tokens.h"
#include "files/shard.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// In lower case, and that of the contents for a compressed file.
std::string extension_of(const fs::path& file) {
  std::string extension = file.extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  const bool is_compression = extension == ".gz" || extension == ".zst" || extension == ".zstd";
  return is_compression ? extension_of(file.stem()) : extension;
}

std::optional<Format> format_by_signature(const fs::path& path) {
  if (path.extension() == ".bin" && sdk::is_present(megatron_index_of(path))) {
    return Format::megatron;
  }
  const sdk::File file = sdk::File::open(path);
  const std::string beginning = file.read_at(0, std::min<size_t>(file.size(), 12));
  // A text may begin with these letters too, but has no NUL.
  if (beginning.starts_with(Shard::magic) && beginning.ends_with('\0')) {
    return Format::shard;
  }
  if (beginning.starts_with("\x89HDF\r\n\x1A\n")) {
    return Format::hdf5;
  }
  return is_llmc_file(beginning) ? std::optional(Format::llmc) : std::nullopt;
}

Format format_of(const fs::path& file, std::string_view stated) {
  if (const std::optional<Format> format = format_by_signature(file)) {
    return *format;
  }
  const std::string extension = extension_of(file);
  const bool has_records = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  // Any bytes pass for ids, so a width is not held against a name that says otherwise.
  if (stated.starts_with('u') && (has_records || extension == ".txt" || file.extension() == ".gz" ||
                                  file.extension() == ".zst")) {
    stated = "auto";
  }
  for (const auto& [word, format] : {std::pair("text", Format::text),
                                     {"jsonl", Format::jsonl},
                                     {"chat", Format::chat},
                                     {"u16", Format::u16},
                                     {"u32", Format::u32}}) {
    if (stated == word) {
      return format;
    }
  }
  if (extension == ".bin") {
    throw Refusal(std::format(
        "{} has no header that tells its format. Set data.format: \"u16\" for nanoGPT's files, "
        "\"u32\" for wider ids, or \"text\". A Megatron file needs its .idx beside it",
        file.string()));
  }
  return has_records ? Format::jsonl : Format::text;
}

/// What the programs that write token files put beside them.
bool accompanies_tokens(const fs::path& file) {
  static const std::set<std::string> extensions{".idx",  ".pkl", ".json", ".jinja", ".npy",
                                                ".yaml", ".log", ".md",   ".py"};
  return extensions.contains(file.extension().string()) || file.filename() == "checkpoint.txt";
}

/// What published data sets have beside their records.
bool describes_records(const fs::path& file) {
  const std::string name = file.filename().string();
  return name.starts_with("README") || name.starts_with("LICENSE") ||
         name.starts_with("dataset_info");
}

}  // namespace

std::vector<DataFile> recognise(const std::vector<fs::path>& files, std::string_view stated) {
  std::vector<DataFile> found;
  found.reserve(files.size());
  for (fs::path file : files) {
    if (files.size() == 1 && file.extension() == ".idx") {
      file.replace_extension(".bin");
    }
    found.push_back({file, format_of(file, stated)});
  }
  // These go only if what they accompany is there.
  const auto leave_out = [&](bool (*is_aside)(const fs::path&), bool (*is_main)(Format)) {
    if (std::ranges::any_of(found, [&](const DataFile& file) {
          return is_main(file.format) && !is_aside(file.path);
        })) {
      std::erase_if(found, [&](const DataFile& file) { return is_aside(file.path); });
    }
  };
  leave_out(describes_records, [](Format format) { return format != Format::text; });
  leave_out(accompanies_tokens, [](Format format) { return !is_raw(format); });
  if (std::ranges::all_of(found, is_raw, &DataFile::format)) {
    return found;
  }
  if (const auto other = std::ranges::adjacent_find(found, std::not_equal_to(), &DataFile::format);
      other != found.end()) {
    throw Refusal(
        std::format("{} and {} are of different formats; name only one kind, or give each an entry "
                    "of [[data.mix]]",
                    other[0].path.string(), other[1].path.string()));
  }
  return found;
}

std::vector<fs::path> paths_of(const std::vector<DataFile>& files) {
  std::vector<fs::path> paths(files.size());
  std::ranges::transform(files, paths.begin(), &DataFile::path);
  return paths;
}

}  // namespace trainer::data
