#include "opening.h"

#include <algorithm>
#include <cstdlib>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/folder_lock.h>

#include "files/file_list.h"
#include "files/foreign_tokens.h"
#include "files/formats.h"
#include "rows/examples.h"
#include "rows/modelzoo.h"
#include "rows/windows.h"
#include "text/text_file.h"
#include "text/tokenize.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

std::string shard_name(int64_t index) {
  return std::format("{:06}.tokens", index);
}

std::string name_of_files(const std::vector<DataFile>& files) {
  return files.size() == 1 ? files.front().path.string() : std::format("{} files", files.size());
}

bool is_bytes(const TextTokenizer& tokenizer) {
  return tokenizer.files().empty();
}

/// nanoGPT and llm.c keep both in one folder.
void warn_of_validation_files(const std::vector<DataFile>& files) {
  const auto is_for_validation = [](const DataFile& file) {
    const std::string name = file.path.filename().string();
    return name == "val.bin" ||
           (file.format == Format::llmc && name.find("_val_") != std::string::npos);
  };
  if (const auto found = std::ranges::find_if(files, is_for_validation);
      found != files.end() && !std::ranges::all_of(files, is_for_validation)) {
    log::warning(std::format(
        "{} is trained on too; to hold it out, name only the others, and give it to data.eval",
        found->path.string()));
  }
}

/// Raw files go through the cache.
std::vector<Blob> shards_for(const std::vector<DataFile>& files, CacheKey key,
                             const TextTokenizer& tokenizer, const RowRules& rules) {
  key.subject += tokenizer.text_digest();
  // With too small a vocabulary, a new pass finds the file and the position.
  key.state += std::to_string(std::min(rules.vocab_size, tokenizer.vocab_size()));
  for (const DataFile& file : files) {
    key.subject += std::to_string(static_cast<int>(file.format));
    key.is_worth_storing = key.is_worth_storing || is_compressed(file.path);
  }
  if (std::ranges::count(files, Format::text, &DataFile::format) < std::ssize(files)) {
    key.state += tokenizer.chat_digest();
  }
  return cached(rules.cache_folder, key, [&](const Emit& emit) {
    ShardWriter writer(tokenizer, 0, 0, emit);
    tokenize(files, tokenizer, rules.vocab_size, writer);
    writer.finish();
  });
}

/// A copy that was cut short looks like a smaller corpus.
void warn_of_missing_shards(const Shards& shards) {
  for (const auto& shard : shards) {
    const fs::path file = shard->name();
    const int64_t number = std::strtoll(file.filename().c_str(), nullptr, 10);
    const fs::path next = file.parent_path() / shard_name(std::min(number, INT64_MAX - 1) + 1);
    if (file.filename() == shard_name(number) && shard->has_successor() && !sdk::is_present(next)) {
      log::warning(next.string() + " is missing, so this is only a part of the tokens");
    }
  }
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
                                        const TextTokenizer& tokenizer, const RowRules& rules) {
  const CacheKey key = key_of_files(paths_of(files));
  Shards shards;
  if (is_raw(files.front().format)) {
    for (Blob& blob : shards_for(files, key, tokenizer, rules)) {
      shards.push_back(std::make_shared<Shard>(std::move(blob)));
    }
  } else {
    for (const DataFile& file : files) {
      check_tokenizer(*shards.emplace_back(std::make_shared<Shard>(Blob(file.path))), tokenizer);
    }
    warn_of_missing_shards(shards);
  }
  if (std::ranges::any_of(shards, &Shard::has_examples)) {
    return examples_of(std::move(shards), name_of_files(files), key.subject, rules);
  }
  return windows_of({shards.begin(), shards.end()}, name_of_files(files), rules);
}

std::unique_ptr<TokenFile> open_foreign(const DataFile& file, const TextTokenizer& tokenizer,
                                        Separator separator) {
  if (file.format == Format::llmc) {
    return open_llmc_tokens(file.path, is_bytes(tokenizer) ? nullptr : &tokenizer, separator);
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

}  // namespace

std::unique_ptr<Collection> open_collection(const Selection& selection,
                                            const TextTokenizer& tokenizer, const RowRules& rules) {
  const std::vector<DataFile> files = recognise(list_files(selection.entries), selection.format);
  const Format format = files.front().format;
  if (selection.is_trained_on) {
    warn_of_validation_files(files);
  }
  if (is_raw(format) || format == Format::shard) {
    return open_shards(files, tokenizer, rules);
  }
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
    opened.push_back(open_foreign(file, tokenizer, separator));
  }
  return windows_of(std::move(opened), name_of_files(files), rules);
}

TokenWriter::Totals write_shards(const Selection& selection, const TextTokenizer& tokenizer,
                                 const TokenWriter::Request& request) {
  const fs::path folder = weakly_canonical(request.folder);
  if (sdk::is_present(folder) && (!is_directory(folder) || !sdk::list_folder(folder).empty())) {
    throw Refusal(folder.string() + " exists already; choose another --out, or delete it");
  }
  const std::vector<DataFile> files = recognise(list_files(selection.entries), selection.format);
  if (!is_raw(files.front().format)) {
    throw Refusal(files.front().path.string() + " holds tokens already; give it to data.train");
  }
  const fs::path partial = folder.parent_path() / ('.' + folder.filename().string() + ".partial");
  const sdk::FolderLock lock(partial, "tokenize");
  const fs::path staged = partial / "tokens";
  try {
    sdk::remove_tree(staged);
    sdk::create_folders(staged);
    int64_t written = 0;
    ShardWriter writer(
        tokenizer, request.bytes_per_token, request.tokens_per_shard,
        [&](const std::string& bytes) { sdk::write_file(staged / shard_name(written++), bytes); });
    tokenize(files, tokenizer, tokenizer.vocab_size(), writer);
    const TokenWriter::Totals totals = writer.finish();
    if (totals.tokens == 0) {
      throw Refusal("there is no text in " + name_of_files(files));
    }
    sdk::copy_files(tokenizer.files(), staged / "tokenizer");
    sdk::sync_folder(staged);
    fs::rename(staged, folder);
    sdk::sync_folder(folder.parent_path());
    return totals;
  } catch (...) {
    sdk::remove_if_possible(staged);
    throw;
  }
}

std::optional<fs::path> tokenizer_beside(const Selection& selection) {
  try {
    for (const fs::path& file : list_files(selection.entries)) {
      if (fs::path copy = file.parent_path() / "tokenizer";
          file.extension() == ".tokens" && sdk::is_present(copy)) {
        return copy;
      }
    }
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());  // Only some commands need the files.
  }
  return std::nullopt;
}

}  // namespace trainer::data
