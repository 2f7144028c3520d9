#include "text/records.h"

#include <algorithm>
#include <format>
#include <mutex>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/spelling.h>

#include "files/shard.h"
#include "records/kinds.h"

namespace trainer::data {

struct RecordEncoder::Fields {
  ShapeRules rules;
  std::string date;
  std::mutex mutex;
  RecordNotes notes;

  /// Keeps the first keys in order of name, so the result is the same on any number of threads.
  void add(RecordNotes more) {
    constexpr size_t most_keys = 30;
    if (more.unused_keys.empty() && more.left_out == 0) {
      return;
    }
    const std::scoped_lock lock(mutex);
    notes.left_out += more.left_out;
    notes.unused_keys.merge(more.unused_keys);
    while (notes.unused_keys.size() > most_keys) {
      notes.unused_keys.erase(std::prev(notes.unused_keys.end()));
    }
  }
};

void RecordEncoder::declare_options(Options& options) {
  Columns::declare_options(options);
}

RecordEncoder::RecordEncoder(const Options& options, const TextTokenizer& tokenizer,
                             const Options* entry, RecordKind kind)
    : tokenizer_(&tokenizer), fields_(std::make_unique<Fields>()) {
  const Columns own = entry != nullptr ? Columns(*entry) : Columns();
  fields_->rules = {.columns = own.stated().empty() ? Columns(options) : own,
                    .is_basic = options.is("records", "basic"),
                    .has_chat_format = tokenizer.has_chat_format(),
                    .kind = kind};
  fields_->date = options.has("chat.date") ? options.string("chat.date") : "";
}

RecordEncoder::~RecordEncoder() = default;

RecordKind RecordEncoder::kind() const {
  return fields_->rules.kind;
}

bool RecordEncoder::knows_shape(std::span<const std::string> keys) const {
  return fits_rules(keys, fields_->rules);
}

std::vector<size_t> RecordEncoder::select_columns(std::span<const std::string> columns) const {
  if (!knows_shape(columns)) {
    kind() == RecordKind::sequences ? refuse_shape(columns, Record(), fields_->rules)
                                    : refuse_kind(columns, fields_->rules);
  }
  std::vector<size_t> places;
  RecordNotes notes;
  for (size_t place = 0; place < columns.size(); ++place) {
    if (is_known_key(columns[place], fields_->rules.columns) || kind() == RecordKind::prompts ||
        (kind() == RecordKind::questions && columns[place] == "answer")) {
      places.push_back(place);
    } else {
      notes.unused_keys.insert(columns[place]);
    }
  }
  fields_->add(std::move(notes));
  return places;
}

Encoded RecordEncoder::encode(Record record, RecordOrigin origin) const {
  RecordNotes notes;
  Encoded encoded = (kind() == RecordKind::sequences ? encode_record : encode_as_kind)(
      std::move(record), origin, fields_->rules, *tokenizer_, notes);
  fields_->add(std::move(notes));
  return encoded;
}

Encoded RecordEncoder::encode_text(std::string_view text, bool is_first, bool is_last) const {
  // Byte tokens join their files as they are, so it makes no difference how a text is divided.
  const bool closes = is_last && !tokenizer_->files().empty();
  return {.example = {tokenizer_->document(text, is_first, closes)}, .begins_document = is_first};
}

void RecordEncoder::write(const Encoded& encoded, ShardWriter& writer) const {
  encoded.example.trained.empty() ? writer.add_text(encoded.example.tokens, encoded.begins_document)
                                  : writer.add_example(encoded.example, encoded.is_chat);
}

std::string RecordEncoder::digest() const {
  // Rises when a change to the reading of records alters some tokens or weights.
  constexpr int rules_version = 1;
  sdk::Hasher hasher;
  hasher.update(std::format("{} {}", rules_version, fields_->rules.is_basic));
  for (const auto& [role, key] : fields_->rules.columns.stated()) {
    hasher.update(std::format(" {} {}:{}", role, key.size(), key));
  }
  if (kind() != RecordKind::sequences) {
    hasher.update(std::format(" kind {}", static_cast<int>(kind())));
  }
  return hasher.hex_digest();
}

const std::string& RecordEncoder::date() const {
  return fields_->date;
}

std::string RecordEncoder::take_notes() const {
  const std::scoped_lock lock(fields_->mutex);
  const RecordNotes notes = std::exchange(fields_->notes, {});
  std::vector<std::string> parts;
  if (!notes.unused_keys.empty()) {
    std::vector<std::string> keys(notes.unused_keys.size());
    std::ranges::transform(notes.unused_keys, keys.begin(), in_quotes);
    parts.push_back("these keys are not used: " + sdk::join(keys, ", "));
  }
  if (notes.left_out > 0) {
    parts.push_back(std::format(
        "{} left out by a label or a weight of false or 0",
        notes.left_out == 1 ? "1 record is" : std::format("{} records are", notes.left_out)));
  }
  return sdk::join(parts, "; ");
}

bool has_usual_shape(const Record& record) {
  return shape_of(keys_of(record), {}).has_value();
}

}  // namespace trainer::data
