#include "opening.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "files/foreign_tokens.h"
#include "files/integrity.h"
#include "rows/examples.h"
#include "rows/modelzoo.h"
#include "rows/record_table.h"
#include "rows/windows.h"
#include "text/text_file.h"
#include "text/tokenize.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// Smaller texts are tokenized in a few hundredths of a second, so they are not cached.
constexpr int64_t least_cached_bytes = 2 << 20;

bool is_bytes(const TextTokenizer& tokenizer) {
  return tokenizer.files().empty();
}

/// Raw files go through the cache. They become shards, or the blobs of a RecordWriter.
std::vector<Blob> tokens_for(const std::vector<DataFile>& files, CacheKey key,
                             const ReadingRules& reading, const RowRules& rules) {
  if (reading.is_tokenizer_unknown) {
    throw Refusal(std::format(
        "the model has {} tokens and comes with no tokenizer, so {} cannot be turned into them; "
        "set "
        "data.tokenizer to the folder of its tokenizer.json, or to \"bytes\" if it reads bytes",
        rules.vocab_size, name_of_files(files)));
  }
  const TextTokenizer& tokenizer = *reading.tokenizer;
  const RecordEncoder& records = *reading.records;
  key.subject += tokenizer.text_digest() + records.digest();
  // If the vocabulary is too small, tokenizing again finds the file and position of the bad id.
  key.state += std::to_string(std::min(rules.vocab_size, tokenizer.vocab_size()));
  key.state += !tokenizer.closing() && !reading.requires_end_token ? " unended" : "";
  for (const DataFile& file : files) {
    key.subject += std::to_string(static_cast<int>(file.format));
    key.state += ' ' + file.encoding;
    key.is_worth_storing =
        key.is_worth_storing || is_compressed(file.path) || is_columnar(file.format);
  }
  if (std::ranges::count(files, Format::text, &DataFile::format) < std::ssize(files)) {
    key.state += tokenizer.chat_digest() + records.date();
  }
  // The last blob holds the notes, and a byte more since no blob is empty.
  std::vector<Blob> blobs = rules.cache->get(key, [&](const Emit& emit) {
    const auto read = [&](const TakeEncoded& take) {
      tokenize(files, records, rules.vocab_size, reading.requires_end_token, take);
    };
    if (records.kind() == RecordKind::sequences) {
      ShardWriter writer(tokenizer, 0, 0, emit);
      read([&](const DataFile&, const Encoded& encoded) { records.write(encoded, writer); });
      writer.finish();
    } else {
      RecordWriter writer(emit);
      read([&](const DataFile& file, const Encoded& encoded) {
        writer.add(encoded.records, {&file - files.data(), encoded.line});
      });
      writer.finish();
    }
    emit(with_block_checksums(records.take_notes() + '\n'));
  });
  log_notes(files, blobs.back().read(0, blobs.back().size() - 1));
  blobs.pop_back();
  return blobs;
}

std::string describe_line(const DataFile& file, int64_t line) {
  return std::format("{}{}{}", file.path.string(), is_columnar(file.format) ? ", row " : ":", line);
}

/// Shards do not record where an example came from, so this tokenizes again as far as that one.
std::string locate_overlong(const std::vector<DataFile>& files, const RecordEncoder& records,
                            int64_t length) {
  struct Found {
    std::string place;
  };
  const TextTokenizer& tokenizer = records.tokenizer();
  try {
    tokenize(
        files, records, tokenizer.vocab_size(), false,
        [length](const DataFile& file, const Encoded& encoded) {
          if (!encoded.example.trained.empty() && std::ssize(encoded.example.tokens) - 1 > length) {
            throw Found{describe_line(file, encoded.line)};
          }
        });
  } catch (const Found& found) {
    return found.place;
  }
  throw Refusal(name_of_files(files) + " changed while it was read; repeat the command");
}

void check_tokenizer(const Shard& shard, const TextTokenizer& tokenizer) {
  if (shard.tokenizer_digest() != tokenizer.text_digest()) {
    const fs::path copy = fs::path(shard.name()).parent_path() / "tokenizer";
    throw Refusal(
        std::format("{} was made with another tokenizer or end token than this run's; set "
                    "data.tokenizer to {}, "
                    "with any data.end_token that it was made with, or tokenize the text again",
                    shard.name(), sdk::is_present(copy) ? copy.string() : "that one"));
  }
  if (!shard.chat_digest().empty() && shard.chat_digest() != tokenizer.chat_digest()) {
    throw Refusal(std::format(
        "{} holds chats in another format than this run's; give the data.chat options that it was "
        "made with, or tokenize the chats again",
        shard.name()));
  }
}

std::unique_ptr<Collection> open_shards(const std::vector<DataFile>& files,
                                        const Selection& selection, const ReadingRules& reading,
                                        RowRules rules) {
  const CacheKey key = key_of_files(paths_of(files), least_cached_bytes);
  Shards shards;
  if (is_raw(files.front().format)) {
    for (Blob& blob : tokens_for(files, key, reading, rules)) {
      shards.push_back(std::make_shared<Shard>(std::move(blob)));
    }
    rules.locate_overlong = [files, records = reading.records](int64_t length) {
      return locate_overlong(files, *records, length);
    };
  } else {
    for (const DataFile& file : files) {
      check_tokenizer(*shards.emplace_back(std::make_shared<Shard>(Blob(file.path))),
                      *reading.tokenizer);
    }
    if (!selection.as_listed) {
      check_set_is_whole(shards);
    }
    verify_unchecked_shards(shards, *rules.cache);
  }
  if (std::ranges::any_of(shards, &Shard::has_examples)) {
    return examples_of(std::move(shards), name_of_files(files), key.subject, rules);
  }
  return windows_of({shards.begin(), shards.end()}, name_of_files(files), rules);
}

std::unique_ptr<Collection> open_records(const std::vector<DataFile>& files,
                                         const ReadingRules& reading, const RowRules& rules) {
  for (const DataFile& file : files) {
    if (!is_raw(file.format) || file.format == Format::text) {
      throw Refusal(std::format(
          "{} holds {}, and this objective needs records; name a file of JSON, CSV or Parquet",
          file.path.string(), is_raw(file.format) ? "plain text" : "only tokens"));
    }
  }
  return table_of_records(
      tokens_for(files, key_of_files(paths_of(files), least_cached_bytes), reading, rules),
      name_of_files(files), reading.records->kind(),
      [files](RecordPlace place) { return describe_line(files.at(place.file), place.line); });
}

std::unique_ptr<TokenFile> open_foreign(const DataFile& file, const TextTokenizer& tokenizer,
                                        Separator separator, Detection detection) {
  if (file.format == Format::llmc) {
    return open_llmc_tokens(file.path, is_bytes(tokenizer) ? nullptr : &tokenizer, separator,
                            detection);
  }
  if (file.format == Format::megatron) {
    return open_megatron_tokens(file.path);
  }
  if (file.format == Format::u16 && tokenizer.vocab_size() > 1 << 16) {
    throw Refusal(std::format(
        "the tokenizer's {} ids do not fit 16 bits, so {} cannot hold them; set data.format to "
        "\"u32\", or name its own tokenizer",
        tokenizer.vocab_size(), file.path.string()));
  }
  return open_bare_tokens(
      file.path, file.format == Format::u16 ? IdType::of<uint16_t>() : IdType::of<uint32_t>(),
      separator);
}

/// Returns a function that hashes the files at its first call.
std::function<std::string()> deferred_digest(const std::vector<DataFile>& files, Cache& cache) {
  std::vector<fs::path> paths = paths_of(files);
  for (const DataFile& file : files) {
    if (file.format == Format::megatron) {
      paths.push_back(megatron_index_of(file.path));
    }
  }
  return [paths, &cache, digest = std::make_shared<std::string>()] {
    return digest->empty() ? *digest = digest_of_files(paths, cache) : *digest;
  };
}

}  // namespace

void log_notes(const std::vector<DataFile>& files, const std::string& notes) {
  if (!notes.empty()) {
    log::warning(std::format("{}: {}", name_of_files(files), notes));
  }
}

std::unique_ptr<Collection> open_collection(const std::vector<DataFile>& files,
                                            const Selection& selection, const ReadingRules& reading,
                                            RowRules rules) {
  check_formats(files);
  if (reading.records->kind() != RecordKind::sequences) {
    return open_records(files, reading, rules);
  }
  const Format format = files.front().format;
  if (is_raw(format) || format == Format::shard) {
    return open_shards(files, selection, reading, rules);
  }
  if (reading.hashes_whole_files) {
    rules.digest_of_files = deferred_digest(files, *rules.cache);
  }
  const TextTokenizer& tokenizer = *reading.tokenizer;
  Separator separator;
  if (!is_bytes(tokenizer)) {
    separator.id = tokenizer.closing();
  } else if (rules.vocab_size != tokenizer.vocab_size()) {
    log::warning(std::format(
        "data.tokenizer does not name the tokenizer of {}, so its ids will be shown as bytes",
        name_of_files(files)));
  }
  if (format == Format::hdf5) {
    return open_modelzoo(paths_of(files), name_of_files(files), separator, rules);
  }
  TokenFiles opened;
  for (const DataFile& file : files) {
    opened.push_back(open_foreign(file, tokenizer, separator, selection.detection));
  }
  return windows_of(std::move(opened), name_of_files(files), rules);
}

}  // namespace trainer::data
