// An event file is a series of checksummed records, each a protocol buffer. The numbers of the
// fields are those of TensorFlow's event.proto, summary.proto and tensor.proto.
#include "observe/tensorboard.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <format>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/spelling.h>

#include "observe/text.h"

namespace trainer {
namespace {

constexpr std::string_view file_prefix = "events.out.tfevents.";

enum WireType : uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

std::string field_key(unsigned field, WireType type) {
  return {static_cast<char>((field << 3U) | type)};
}

std::string number_field(unsigned field, uint64_t value) {
  std::string encoded = field_key(field, varint);
  sdk::put_varint(encoded, value);
  return encoded;
}

std::string bytes_field(unsigned field, std::string_view value) {
  std::string encoded = field_key(field, bytes);
  sdk::put_text(encoded, value);
  return encoded;
}

// These two give an entry of Summary.value.
std::string scalar_entry(std::string_view tag, double value) {
  std::string entry = bytes_field(1, printable(tag)) + field_key(2, fixed32);
  sdk::put_fixed(entry, std::bit_cast<uint32_t>(static_cast<float>(value)));
  return bytes_field(1, entry);
}

std::string text_entry(std::string_view tag, std::string_view markdown) {
  constexpr uint64_t string_type = 7;
  const std::string tensor = number_field(1, string_type) + bytes_field(8, printable(markdown));
  const std::string metadata = bytes_field(1, bytes_field(1, "text"));
  return bytes_field(1, bytes_field(1, tag) + bytes_field(8, tensor) + bytes_field(9, metadata));
}

/// Indents the text as Markdown code, since the text could close a fence from within.
std::string as_code(std::string_view text) {
  return "    " + sdk::join(sdk::split(text, '\n'), "\n    ");
}

void put_masked_crc(std::string& record, std::string_view covered) {
  constexpr uint32_t offset = 0xa282ead8;
  sdk::put_fixed(record, std::rotr(sdk::crc32c(covered), 15) + offset);
}

bool is_among(std::string_view field, std::initializer_list<std::string_view> fields) {
  return std::ranges::find(fields, field) != fields.end();
}

/// Returns "" for a field that is not shown.
std::string tag_of(const std::string& event, const std::string& field) {
  if (is_among(field, {"event", "step", "time"})) {
    return "";
  }
  if (event == "step") {
    const bool is_speed = field.ends_with("seconds") || field.ends_with("_per_second");
    return field == "first_row" ? "" : (is_speed ? "speed/" : "train/") + field;
  }
  if (event == "done") {
    return "goodput/" + field;
  }
  if (event == "eval" || event == "norms") {
    return event + '/' + field;
  }
  if (event == "eval_debug") {
    return "eval_" + field;
  }
  return event == "summary" || event == "debug" ? field : "";
}

/// Readers take the files in the order of their names, whatever the hosts' clocks say.
std::filesystem::path next_file_in(const std::filesystem::path& folder) {
  auto stamp = static_cast<int64_t>(unix_seconds());
  for (const std::filesystem::path& other : sdk::list_folder(folder)) {
    if (const std::string name = other.filename(); name.starts_with(file_prefix)) {
      uint32_t theirs = 0;
      std::from_chars(&name[file_prefix.size()], name.data() + name.size(), theirs);
      stamp = std::max(stamp, int64_t{theirs} + 1);
    }
  }
  return folder / std::format("{}{:010}.trainer", file_prefix, stamp);
}

void warn_of_loss(const sdk::FileError& error) {
  log::warning(std::format("training continues without TensorBoard: {}", error.what()));
}

}  // namespace

TensorBoard::TensorBoard(const std::filesystem::path& folder, std::string configuration)
    : configuration_(std::move(configuration)) {
  try {
    sdk::create_folders(folder, sdk::Synced::later);
    file_ = sdk::File::open_to_append(next_file_in(folder));
  } catch (const sdk::FileError& error) {
    warn_of_loss(error);
  }
  write(unix_seconds(), 0, bytes_field(3, "brain.Event:2"));
}

void TensorBoard::observe(const Event& event) {
  const std::string& name = event.name();
  const double time = number_in(event["time"]).value_or(0);
  if (name == "start" || name == "membership" || name == "rollback") {
    // A session's start makes readers drop all that they have from its step on.
    write(time, event.step() + 1, bytes_field(7, number_field(1, 1)));
  }
  has_stepped_ = has_stepped_ || name == "step";
  std::string entries;
  if (name == "start") {
    entries = text_entry("configuration", as_code(configuration_)) +
              text_entry("parameters",
                         std::format("{}, of which {} are trained", event["parameters"].to_toml(),
                                     event["trainable_parameters"].to_toml()));
  } else if (name != "done" || has_stepped_) {
    for (const auto& [field, value] : event.fields()) {
      const std::optional<double> number = number_in(value);
      if (const std::string tag = number ? tag_of(name, field) : ""; !tag.empty()) {
        entries += scalar_entry(tag, number.value_or(0));
      }
    }
  }
  if (!entries.empty()) {
    write(time, event.step(), bytes_field(5, entries));
  }
}

void TensorBoard::write(double time, int64_t step, std::string_view payload) {
  if (!file_) {
    return;
  }
  std::string message = field_key(1, fixed64);
  sdk::put_fixed(message, std::bit_cast<uint64_t>(time));
  message.append(number_field(2, step)).append(payload);
  std::string record;
  sdk::put_fixed(record, uint64_t{message.size()});
  put_masked_crc(record, std::string(record));
  put_masked_crc(record.append(message), message);
  try {
    file_->append(record);
  } catch (const sdk::FileError& error) {
    // Nothing after a torn record could be read.
    file_.reset();
    warn_of_loss(error);
  }
}

}  // namespace trainer
