#include "text/records.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>

#include "files/shard.h"

namespace trainer::data {
namespace {

using json = Record;
using Chat = std::vector<Message>;

/// Exported tables fill the columns that a record lacks with null.
bool has_field(const json& object, const char* key) {
  return object.contains(key) && !object[key].is_null();
}

std::string take_string(json& object, const char* key, std::string_view owner) {
  if (!object.contains(key)) {
    throw Refusal(std::format("{} has no \"{}\"", owner, key));
  }
  if (!object[key].is_string()) {
    throw Refusal(
        std::format("\"{}\" of {} must be a string, not {}", key, owner, object[key].type_name()));
  }
  return std::move(object[key].get_ref<std::string&>());
}

void refuse_tools(const json& object, std::string_view owner) {
  for (const char* key : {"tools", "tool_calls", "function_call"}) {
    if (has_field(object, key) && !object[key].empty()) {
      throw Refusal(
          std::format("{} has \"{}\", which cannot be trained on; write them into a message's text",
                      owner, key));
    }
  }
}

/// Unknown roles are refused, since a template would print them and leave their answers untrained.
std::string take_role(json& message, const std::string& owner) {
  static const std::set<std::string> roles{"system", "developer", "user", "assistant", "tool"};
  std::string role = take_string(message, "role", owner);
  if (!roles.contains(role)) {
    throw Refusal(std::format("{} has the role '{}'; rename it to system, user or assistant", owner,
                              role.substr(0, 100)));
  }
  return role;
}

std::string take_content(json& message, const std::string& owner) {
  if (!message.contains("content") || !message["content"].is_array()) {
    return take_string(message, "content", owner);
  }
  std::string content;
  for (json& part : message["content"]) {
    content += take_string(part, "text", "a part of " + owner);
  }
  return content;
}

void add_messages(json& record, const char* key, Chat& chat) {
  if (!record[key].is_array()) {
    throw Refusal(
        std::format("\"{}\" must be a list of messages, not {}", key, record[key].type_name()));
  }
  for (json& message : record[key]) {
    const std::string owner = std::format("message {}", chat.size() + 1);
    refuse_tools(message, owner);
    const bool is_excluded = key == std::string_view("prompt") ||
                             (has_field(message, "weight") && message["weight"] == 0);
    chat.push_back({take_role(message, owner), take_content(message, owner), !is_excluded});
  }
}

json parse_object(std::string_view line) {
  if (line[line.find_first_not_of(" \t")] == '[') {
    throw Refusal(
        "a list, where each line must hold one object; `jq -c '.[]'` turns one into the other");
  }
  try {
    if (constexpr size_t always_affordable = 1U << 20U; line.size() > always_affordable) {
      sdk::survey_json(line, "the line");
    }
    return json::parse(line);
  } catch (const Damage& damage) {
    throw Refusal(damage.what());
  } catch (const json::parse_error& error) {
    const std::string_view what = error.what();
    const size_t dash = what.find(" - ");
    const std::string_view cause = what.substr(dash == std::string_view::npos ? 0 : dash + 3);
    throw Refusal(std::format(
        "not valid JSON at column {} ({}); correct the line, which must hold one object",
        error.byte, cause.substr(0, cause.find("; last read"))));
  } catch (const json::out_of_range&) {
    throw Refusal("a number is too large");
  }
}

std::vector<TokenId> tokens_of_text(std::string_view text, bool opens, bool closes,
                                    const TextTokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  if (opens) {
    tokens.assign(tokenizer.opening().begin(), tokenizer.opening().end());
  }
  tokenizer.append(text, opens ? TextTokenizer::Place::start : TextTokenizer::Place::after_cut,
                   tokens);
  if (closes && tokenizer.closing()) {
    tokens.push_back(*tokenizer.closing());
  }
  return tokens;
}

[[noreturn]] void refuse_shape() {
  throw Refusal(
      R"(the record needs "text", or "prompt" and "completion", or "messages"; for a file that )"
      R"(is to be learned as it is, set data.format to "text")");
}

}  // namespace

void RecordEncoder::declare_options(Options& /*options*/) {}

RecordEncoder::RecordEncoder(const Options& /*options*/, const TextTokenizer& tokenizer)
    : tokenizer_(&tokenizer) {}

bool RecordEncoder::knows_shape(std::span<const std::string> keys) const {
  const auto has = [keys](const char* key) { return std::ranges::count(keys, key) > 0; };
  return has("text") || has("messages") || (has("prompt") && has("completion"));
}

std::vector<size_t> RecordEncoder::select_columns(std::span<const std::string> columns) const {
  if (!knows_shape(columns)) {
    refuse_shape();
  }
  std::vector<size_t> places(columns.size());
  std::iota(places.begin(), places.end(), 0);
  return places;
}

Encoded RecordEncoder::encode(Record record, RecordOrigin origin) const {
  const bool has_completion = has_field(record, "prompt") && has_field(record, "completion");
  if (has_field(record, "messages") || (has_completion && record["prompt"].is_array())) {
    refuse_tools(record, "the record");
    Chat chat;
    if (has_field(record, "messages")) {
      add_messages(record, "messages", chat);
    } else {
      add_messages(record, "prompt", chat);
      add_messages(record, "completion", chat);
    }
    return {.example = tokenizer_->conversation(chat), .is_chat = true};
  }
  if (!has_usual_shape(record)) {
    refuse_shape();
  }
  if (origin.must_be_chat) {
    throw Refusal(R"(the record has no "messages", which data.format = "chat" asks for)");
  }
  if (has_completion) {
    const std::string prompt = take_string(record, "prompt", "the record");
    return {.example =
                tokenizer_->completion(prompt, take_string(record, "completion", "the record"))};
  }
  const std::string text = take_string(record, "text", "the record");
  return text.empty() ? Encoded{}
                      : Encoded{.example = {tokens_of_text(text, true, true, *tokenizer_)}};
}

Encoded RecordEncoder::encode_text(std::string_view text, bool is_first, bool is_last) const {
  // Byte tokens join their files as they are, so it makes no difference how a text is divided.
  const bool closes = is_last && !tokenizer_->files().empty();
  return {.example = {tokens_of_text(text, is_first, closes, *tokenizer_)},
          .begins_document = is_first};
}

void RecordEncoder::write(const Encoded& encoded, ShardWriter& writer) const {
  encoded.example.trained.empty() ? writer.add_text(encoded.example.tokens, encoded.begins_document)
                                  : writer.add_example(encoded.example, encoded.is_chat);
}

bool is_json(std::string_view line) {
  return json::accept(line);
}

Record parse_record(std::string_view line) {
  return parse_object(line);
}

bool has_usual_shape(const Record& record) {
  return has_field(record, "text") || has_field(record, "messages") ||
         (has_field(record, "prompt") && has_field(record, "completion"));
}

}  // namespace trainer::data
