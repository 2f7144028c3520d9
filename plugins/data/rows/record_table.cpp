// A blob has the number of its records, the digest of their contents, an IndexEntry for each, and
// then those contents.
#include "rows/record_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/checksum.h>

#include "rows/examples.h"

namespace trainer::data {
namespace {

constexpr uint64_t digest_digits = 32;
constexpr uint64_t table_header_size = sizeof(uint64_t) + digest_digits;

struct IndexEntry {
  /// Within the contents, and once it is opened within its blob.
  uint64_t offset = 0;
  uint64_t bytes = 0;
  /// The inputs of its longest sequence, and of all. A prompt's last token is an input too.
  int64_t longest = 0;
  int64_t inputs = 0;
  int64_t prompt_tokens = 0;
  RecordPlace place;
  int64_t blob = 0;
};

struct StoredRecords {
  std::vector<Blob> blobs;
  std::string name;
  RecordKind kind;
  std::function<std::string(RecordPlace)> describe;
  std::vector<IndexEntry> entries;
  std::string digest;
  int64_t inputs = 0;

  DataRecord read(const IndexEntry& entry) const {
    const Blob& blob = blobs[entry.blob];
    const std::string bytes = blob.read(entry.offset, entry.bytes);
    sdk::ByteReader reader(bytes, blob.name());
    DataRecord record{.label = reader.varint() != 0,
                      .answer = std::string(reader.text()),
                      .columns = std::string(reader.text())};
    while (!reader.rest().empty()) {
      const std::vector<int64_t> prompt = reader.numbers();
      record.sequences.push_back(TokenSequence::of(prompt, reader.numbers()));
    }
    return record;
  }

  const char* plural() const {
    return kind == RecordKind::pairs
               ? "pairs"
               : (kind == RecordKind::labelled ? "labelled answers" : "prompts");
  }

  ExampleLengths measure(int64_t limit) const {
    ExampleLengths lengths{.examples = std::ssize(entries), .tokens = inputs};
    for (int64_t number = 0; const IndexEntry& entry : entries) {
      ++number;
      lengths.longest = std::max(lengths.longest, entry.longest);
      if (entry.longest <= limit) {
        lengths.longest_within = std::max(lengths.longest_within, entry.longest);
      } else if (lengths.overlong++ == 0) {
        lengths.first_overlong = number;
        lengths.first_overlong_length = entry.longest;
      }
    }
    return lengths;
  }
};

class RecordRows final : public Samples {
 public:
  RecordRows(std::shared_ptr<const StoredRecords> all, int64_t begin, int64_t end,
             const ExampleLimit& limit)
      : all_(std::move(all)), begin_(begin), end_(end), length_(limit.length) {
    const bool has_answers = all_->kind == RecordKind::pairs || all_->kind == RecordKind::labelled;
    int64_t cut = 0;
    for (const IndexEntry& entry : std::span(all_->entries).subspan(begin, end - begin)) {
      const bool fits = entry.longest <= length_;
      if (!fits && limit.overlong == Overlong::refuse) {
        const ExampleLengths lengths = all_->measure(length_);
        refuse_overlong(lengths, limit, all_->name,
                        all_->describe(all_->entries[lengths.first_overlong - 1].place));
      }
      if (fits ||
          (limit.overlong == Overlong::cut && has_answers && entry.prompt_tokens <= length_)) {
        kept_.push_back(&entry);
        cut += fits ? 0 : 1;
      }
    }
    if (kept_.empty()) {
      throw Refusal(
          std::format("{} has no {} {}", all_->name, all_->plural(),
                      end > begin ? "that fit data.sequence_length; raise that"
                      : all_->entries.empty()
                          ? "at all"
                          : "for a validation set; give more, or set data.eval_fraction to 0"));
    }
    for (const auto& [count, fate] :
         {std::pair(end - begin - size(), "are left out"), {cut, "lose their ends"}}) {
      if (count > 0) {
        log::warning(
            std::format("{}: {} of {} {} are longer than data.sequence_length ({}), and {}",
                        all_->name, count, end - begin, all_->plural(), length_, fate));
      }
    }
  }

  int64_t size() const override { return std::ssize(kept_); }

  DataRecord read_record(int64_t index) const override {
    DataRecord record = all_->read(*kept_[index]);
    for (TokenSequence& sequence : record.sequences) {
      sequence.cut_to(length_);
    }
    return record;
  }

  void read(int64_t index, uint64_t /*shift*/, const Row& row) const override {
    read_record(index).sequences.front().write_to(row);
  }

  std::optional<int64_t> tokens_in(int64_t index) const override {
    int64_t tokens = 0;
    for (const TokenSequence& sequence : read_record(index).sequences) {
      tokens += sequence.inputs();
    }
    return tokens;
  }

  std::string fingerprint() const override {
    return std::format("{}:{} records of {}-{}", all_->digest, size(), begin_, end_);
  }

  std::string contents() const override {
    return std::format("{} {} of {}", size(), all_->plural(), all_->name);
  }

 private:
  std::shared_ptr<const StoredRecords> all_;
  int64_t begin_;
  int64_t end_;
  int64_t length_;
  std::vector<const IndexEntry*> kept_;
};

class RecordTable final : public Collection {
 public:
  explicit RecordTable(StoredRecords all) : all_(std::make_shared<StoredRecords>(std::move(all))) {}

  int64_t size() const override { return std::ssize(all_->entries); }
  int64_t tokens() const override { return all_->inputs; }
  ExampleLengths measure_examples(int64_t limit) const override { return all_->measure(limit); }

  std::unique_ptr<Samples> samples(int64_t begin, int64_t end, Use /*use*/,
                                   const ExampleLimit& limit) const override {
    return std::make_unique<RecordRows>(all_, start_of_line(begin), start_of_line(end), limit);
  }

 private:
  /// The two answers of a pair that became two records must not be on both sides of a split.
  int64_t start_of_line(int64_t index) const {
    const std::vector<IndexEntry>& entries = all_->entries;
    const bool is_second = all_->kind == RecordKind::labelled && index > 0 && index < size() &&
                           entries[index].place.file == entries[index - 1].place.file &&
                           entries[index].place.line == entries[index - 1].place.line;
    return is_second && index % 2 == 1 ? index - 1 : index;
  }

  std::shared_ptr<const StoredRecords> all_;
};

}  // namespace

void RecordWriter::add(std::span<const DataRecord> records, RecordPlace place) {
  constexpr size_t most_bytes = size_t{64} << 20U;
  for (const DataRecord& record : records) {
    IndexEntry entry{.offset = contents_.size(), .place = place};
    sdk::put_varint(contents_, record.label ? 1 : 0);
    sdk::put_text(contents_, record.answer);
    sdk::put_text(contents_, record.columns);
    for (const TokenSequence& sequence : record.sequences) {
      sdk::put_numbers(contents_, sequence.prompt());
      sdk::put_numbers(contents_, sequence.answer());
      entry.longest =
          std::max(entry.longest, sequence.inputs() + (sequence.answer().empty() ? 1 : 0));
      entry.inputs += sequence.inputs();
      entry.prompt_tokens = std::ssize(sequence.prompt());
    }
    entry.bytes = contents_.size() - entry.offset;
    index_.append(std::bit_cast<std::array<char, sizeof entry>>(entry).data(), sizeof entry);
  }
  if (contents_.size() >= most_bytes) {
    finish();
  }
}

void RecordWriter::finish() {
  std::string header;
  sdk::put_fixed<uint64_t>(header, index_.size() / sizeof(IndexEntry));
  header += sdk::Hasher().update(contents_).hex_digest();
  emit_(with_block_checksums(header + std::exchange(index_, {}) + std::exchange(contents_, {})));
}

std::unique_ptr<Collection> table_of_records(std::vector<Blob> blobs, std::string name,
                                             RecordKind kind,
                                             std::function<std::string(RecordPlace)> describe) {
  StoredRecords all{std::move(blobs), std::move(name), kind, std::move(describe)};
  sdk::Hasher hasher;
  for (int64_t number = 0; const Blob& blob : all.blobs) {
    const auto count = blob.element<uint64_t>(0, 0);
    hasher.update(blob.read(sizeof(uint64_t), digest_digits));
    const std::string index = blob.read(table_header_size, count * sizeof(IndexEntry));
    for (int64_t place = 0; std::cmp_less(place, count); ++place) {
      IndexEntry& entry = all.entries.emplace_back(element_at<IndexEntry>(index, place));
      entry.offset += table_header_size + index.size();
      entry.blob = number;
      all.inputs += entry.inputs;
    }
    ++number;
  }
  all.digest = hasher.hex_digest();
  return std::make_unique<RecordTable>(std::move(all));
}

}  // namespace trainer::data
