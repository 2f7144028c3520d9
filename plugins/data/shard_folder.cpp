#include "shard_folder.h"

#include <unistd.h>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/staged_output.h>

#include <trainer/sdk/io/url.h>
#include "files/integrity.h"

#include "files/bucket_files.h"
#include "hub/entry.h"
#include "text/tokenize.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

TokenWriter::Totals write_set(const std::vector<DataFile>& files, const ReadingRules& reading,
                              const TokenWriter::Request& request, const fs::path& folder) {
  const TextTokenizer& tokenizer = *reading.tokenizer;
  sdk::create_folders(folder);
  int64_t written = 0;
  ShardWriter writer(
      tokenizer, request.bytes_per_token, request.tokens_per_shard,
      [&](const std::string& bytes) { sdk::write_file(folder / shard_name(written++), bytes); });
  tokenize(
      files, *reading.records, tokenizer.vocab_size(), reading.requires_end_token,
      [&](const DataFile&, const Encoded& encoded) { reading.records->write(encoded, writer); });
  const TokenWriter::Totals totals = writer.finish();
  log_notes(files, reading.records->take_notes());
  if (totals.tokens == 0) {
    throw Refusal("there is no text in " + name_of_files(files));
  }
  return totals;
}

void check_raw(const std::vector<DataFile>& files) {
  check_formats(files);
  if (!files.empty() && !is_raw(files.front().format)) {
    throw Refusal(files.front().path.string() + " holds tokens already; give it to data.train");
  }
}

}  // namespace

TokenWriter::Totals write_shards(const Selection& selection, const ReadingRules& reading,
                                 const TokenWriter::Request& request) {
  SelectedFiles selected = select_files(selection);
  check_raw(selected.files);
  check_raw(selected.validation);
  const fs::path folder = weakly_canonical(request.folder);
  ::rmdir(folder.c_str());  // An empty one may have been made for it.
  sdk::StagedOutput output(folder);
  for (const DataFile& file : selected.validation) {
    selected.left_out.push_back({file.path, "the validation split, which goes to validation/"});
  }
  if (!selected.left_out.empty()) {
    log::warning("not all files go into the training shards:" +
                 describe_left_out(selected.left_out));
  }
  const TokenWriter::Totals totals = write_set(selected.files, reading, request, output.path());
  if (!selected.validation.empty()) {
    write_set(selected.validation, reading, request, output.path() / "validation");
  }
  sdk::copy_files(reading.tokenizer->files(), output.path() / "tokenizer");
  for (const auto& [name, text] : reading.tokenizer->amended_files()) {
    sdk::write_file(output.path() / "tokenizer" / name, text);
  }
  output.commit();
  return totals;
}

std::optional<fs::path> tokenizer_beside(const Selection& selection) {
  try {
    for (const std::string& entry : selection.entries) {
      if (is_on_hub(entry)) {
        continue;
      }
      if (sdk::is_bucket_url(entry)) {
        if (auto copy = download_tokenizer_beside(entry)) {
          return copy;
        }
        continue;
      }
      for (const fs::path& file : list_files(entry).files) {
        if (fs::path copy = file.parent_path() / "tokenizer";
            file.extension() == ".tokens" && sdk::is_present(copy)) {
          return copy;
        }
      }
    }
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());  // Only some commands need the files.
  }
  return std::nullopt;
}

}  // namespace trainer::data
