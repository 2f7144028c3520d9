#include "files/formats.h"

#include <algorithm>
#include <format>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

#include "files/foreign_tokens.h"
#include "files/shard.h"
#include "readers/json_record.h"
#include "text/records.h"
#include "text/text_file.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// In lower case, and that of the contents for a compressed file. With `Detection::content` also
/// for a numbered part, such as "a.jsonl.1" or "a.csv-00001-of-00004".
std::string extension_of(const fs::path& file, Detection detection) {
  std::string extension = sdk::lower_case(file.extension().string());
  bool is_outer = extension == ".gz" || extension == ".zst" || extension == ".zstd";
  if (detection == Detection::content && !extension.empty()) {
    extension.resize(std::min(extension.size(), extension.find_first_of("-_0123456789")));
    is_outer = is_outer || extension == "." || extension == ".part";
  }
  return is_outer ? extension_of(file.stem(), detection) : extension;
}

std::optional<Format> format_by_signature(const fs::path& path, std::string_view beginning) {
  if (path.extension() == ".bin" && sdk::is_present(megatron_index_of(path))) {
    return Format::megatron;
  }
  // A text may begin with these letters too, but has no NUL.
  if (beginning.starts_with(Shard::magic) && beginning.substr(0, 12).ends_with('\0')) {
    return Format::shard;
  }
  if (beginning.starts_with("\x89HDF\r\n\x1A\n")) {
    return Format::hdf5;
  }
  // The footer of a table with no rows begins with the same byte as the header of a page.
  if (beginning.starts_with("PAR1\x15")) {
    return Format::parquet;
  }
  if (beginning.starts_with(std::string_view("ARROW1\0\0", 8))) {
    return Format::arrow;
  }
  return is_llmc_file(beginning) ? std::optional(Format::llmc) : std::nullopt;
}

/// Arrow's streams have no signature, and a damaged table should be refused as one.
std::optional<Format> table_by_extension(const std::string& extension) {
  static const std::map<std::string, Format> formats{
      {".csv", Format::csv},     {".tsv", Format::tsv},      {".parquet", Format::parquet},
      {".arrow", Format::arrow}, {".arrows", Format::arrow}, {".feather", Format::arrow},
      {".ipc", Format::arrow}};
  const auto found = formats.find(extension);
  return found == formats.end() ? std::nullopt : std::optional(found->second);
}

/// What Git LFS and git-annex put in the place of a file that has not been fetched.
bool is_pointer(std::string_view beginning) {
  return beginning.starts_with("version https://git-lfs.github.com/spec/") ||
         beginning.starts_with("/annex/objects/");
}

/// Whether its first lines are JSON objects. In a file that is called a text they must be records
/// that can be trained on.
bool begins_with_records(const fs::path& file, const std::string& encoding, bool is_called_text) {
  constexpr size_t block_size = 4096;
  constexpr size_t most_read = 4U << 20U;
  constexpr int lines_tried = 2;
  int records = 0;
  try {
    TextFile reader(file, encoding, block_size);
    for (std::string text; records < lines_tried && !(text.empty() && reader.has_ended());) {
      text.erase(0, text.find_first_not_of(" \t\n"));
      if (!text.empty() && text.front() != '{') {
        return false;
      }
      const size_t end = text.find('\n');
      if (end == std::string::npos && !reader.has_ended()) {
        if (text.size() > most_read) {
          return !is_called_text;
        }
        text += reader.next_block();
      } else if (!text.empty()) {
        const std::string line = text.substr(0, end);
        if (is_called_text ? !has_usual_shape(parse_record(line))
                           : !nlohmann::ordered_json::accept(line)) {
          return false;
        }
        text.erase(0, end);
        ++records;
      }
    }
  } catch (const Refusal&) {
    return false;  // What is not even text is refused when it is read.
  }
  return records > 0;
}

/// Whether its first line is the header of a table that can be trained on. Spreadsheets call their
/// files with tabs ".txt".
bool begins_with_header(const fs::path& file, const std::string& encoding) {
  constexpr size_t block_size = 4096;
  std::string line;
  try {
    line = TextFile(file, encoding, block_size).next_block();
  } catch (const Refusal&) {
    return false;
  }
  line.resize(std::min(line.size(), line.find('\n')));
  Record names;
  for (std::string& name : sdk::split(line, '\t')) {
    std::erase(name, '"');
    names[name] = "a cell";
  }
  return names.size() > 1 && has_usual_shape(names);
}

/// What the programs that write token files put beside them.
bool accompanies_tokens(const fs::path& file) {
  static const std::set<std::string> extensions{".idx",  ".pkl", ".json", ".jinja", ".npy",
                                                ".yaml", ".log", ".md",   ".py"};
  return extensions.contains(file.extension().string()) || file.filename() == "checkpoint.txt";
}

/// What published data sets have beside their records.
bool describes_records(const DataFile& file, Detection detection) {
  const std::string name = file.path.filename().string();
  // A stated format is meant for the data, and does not make records of a README.md.
  const bool is_prose = file.is_stated && (name.ends_with(".md") || !file.path.has_extension());
  if (detection == Detection::content && file.format != Format::text && !is_prose) {
    return name == "dataset_info.json" || name == "dataset_infos.json";
  }
  return name.starts_with("README") || name.starts_with("LICENSE") ||
         name.starts_with("dataset_info");
}

/// What `save_to_disk` writes beside its tables, and what `Dataset.map` adds there later.
bool is_state_of_datasets(const fs::path& file) {
  const std::string name = file.filename().string();
  if (name == "state.json" || name == "dataset_dict.json") {
    return true;
  }
  return (name.starts_with("cache-") || name.starts_with("tmp")) &&
         sdk::is_present(file.parent_path() / "state.json");
}

bool is_picture(const DataFile& file) {
  static const std::set<std::string> extensions{".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"};
  return extensions.contains(sdk::lower_case(file.path.extension().string()));
}

/// The scripts and the notes in the repository of a data set.
bool accompanies_tables(const DataFile& file) {
  static const std::set<std::string> extensions{".md",  ".py",   ".ipynb", ".sh",
                                                ".svg", ".yaml", ".yml",   ".cff"};
  return (file.format == Format::text || file.is_stated) &&
         extensions.contains(file.path.extension().string());
}

/// Whether a companion is read along with the tokens.
bool serves_tokens(const fs::path& file) {
  return file.extension() == ".idx" || file.filename() == "data_params.json" ||
         file.parent_path().filename() == "tokenizer";
}

void refuse_unreadable(const DataFile& file) {
  const std::string name = file.path.string();
  if (file.format == Format::unknown_ids) {
    throw Refusal(std::format(
        "{} has no header that tells its format. Set data.format: \"u16\" for nanoGPT's files, "
        "\"u32\" for wider ids, or \"text\". A Megatron file needs its .idx beside it",
        name));
  }
  if (file.format == Format::pointer) {
    throw Refusal(std::format(
        "{} is a pointer of Git LFS or git-annex, and not the data; fetch that with `git lfs pull` "
        "or `git annex get`, or to learn the file as it is, set data.format=text",
        name));
  }
}

}  // namespace

DataFile recognise(const fs::path& file, std::string_view stated, const std::string& encoding,
                   Detection detection) {
  const bool by_content = detection == Detection::content;
  const sdk::File opened = sdk::File::open(file);
  const std::string beginning = opened.read_at(0, std::min<size_t>(opened.size(), 64));
  if (by_content && stated != "text" && is_pointer(beginning)) {
    return {file, Format::pointer};
  }
  if (const std::optional<Format> format = format_by_signature(file, beginning)) {
    return {file, *format};
  }
  const std::string extension = extension_of(file, detection);
  const bool has_records = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  const std::optional<Format> table = by_content ? table_by_extension(extension) : std::nullopt;
  // Any bytes would pass for ids, so "u16" and "u32" do not apply to a file named as text.
  if (stated.starts_with('u') && (has_records || table || extension == ".txt" ||
                                  file.extension() == ".gz" || file.extension() == ".zst")) {
    stated = "auto";
  }
  if (table && stated == "chat") {
    return {file, *table, false, encoding};
  }
  for (const auto& [word, format] : {std::pair("text", Format::text),
                                     {"jsonl", Format::jsonl},
                                     {"json", Format::jsonl},
                                     {"chat", Format::chat},
                                     {"csv", Format::csv},
                                     {"tsv", Format::tsv},
                                     {"parquet", Format::parquet},
                                     {"arrow", Format::arrow},
                                     {"u16", Format::u16},
                                     {"u32", Format::u32}}) {
    if (stated == word) {
      return {file, format, true, encoding};
    }
  }
  if (extension == ".bin" || table) {
    return {file, table.value_or(Format::unknown_ids), false, encoding};
  }
  if (by_content && extension == ".txt" && begins_with_header(file, encoding)) {
    return {file, Format::tsv, false, encoding};
  }
  const bool is_called_text = extension == ".txt" || extension == ".md" || extension == ".ipynb";
  const bool is_jsonl =
      has_records || (by_content && begins_with_records(file, encoding, is_called_text));
  return {file, is_jsonl ? Format::jsonl : Format::text, false, encoding};
}

std::vector<LeftOut> remove_companions(std::vector<DataFile>& files, Detection detection) {
  std::vector<LeftOut> left_out;
  // These go only if what they accompany is there.
  const auto leave_out = [&](const auto& is_aside, bool (*is_main)(Format), const char* reason) {
    if (std::ranges::none_of(
            files, [&](const DataFile& file) { return is_main(file.format) && !is_aside(file); })) {
      return;
    }
    for (const DataFile& file : files) {
      if (is_aside(file) && !serves_tokens(file.path)) {
        left_out.push_back({file.path, reason});
      }
    }
    std::erase_if(files, is_aside);
  };
  leave_out([&](const DataFile& file) { return describes_records(file, detection); },
            [](Format format) { return format != Format::text; }, "describes the data");
  leave_out(
      is_picture, [](Format format) { return format != Format::text && is_raw(format); },
      "a picture, beside records");
  leave_out(accompanies_tables, is_columnar, "describes the data");
  leave_out([](const DataFile& file) { return is_state_of_datasets(file.path); },
            [](Format format) { return format == Format::arrow; }, "the state of a saved data set");
  leave_out([](const DataFile& file) { return accompanies_tokens(file.path); },
            [](Format format) { return !is_raw(format); }, "no tokens, beside token files");
  return left_out;
}

void check_formats(const std::vector<DataFile>& files) {
  std::ranges::for_each(files, refuse_unreadable);
  if (std::ranges::all_of(files, is_raw, &DataFile::format)) {
    return;
  }
  if (const auto other = std::ranges::adjacent_find(files, std::not_equal_to(), &DataFile::format);
      other != files.end()) {
    throw Refusal(
        std::format("{} and {} are of different formats; name only one kind, or give each an entry "
                    "of [[data.mix]]",
                    other[0].path.string(), other[1].path.string()));
  }
}

std::string name_of_files(const std::vector<DataFile>& files) {
  return files.size() == 1 ? files.front().path.string() : std::format("{} files", files.size());
}

std::vector<fs::path> paths_of(const std::vector<DataFile>& files) {
  std::vector<fs::path> paths(files.size());
  std::ranges::transform(files, paths.begin(), &DataFile::path);
  return paths;
}

}  // namespace trainer::data
