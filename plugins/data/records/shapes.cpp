#include "records/shapes.h"

#include <algorithm>
#include <format>
#include <initializer_list>
#include <set>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/spelling.h>

#include "records/token_ids.h"

namespace trainer::data {
namespace {

using KeyList = std::span<const std::string>;

bool looks_like_messages(const Record& value) {
  return value.is_array() && !value.empty() &&
         (has_value(value[0], "role") || has_value(value[0], "from"));
}

std::string likely_columns(KeyList keys, const Record& record) {
  for (const std::string& key : keys) {
    if (looks_like_messages(sdk::member(record, key))) {
      return column_setting("messages", key);
    }
  }
  const auto prompt = key_like(
      keys, {"prompt", "question", "instruction", "problem", "query", "input", "inputs", "source"});
  const auto completion = key_like(keys, {"completion", "response", "solution", "answer", "output",
                                          "target", "targets", "summary"});
  if (prompt && completion) {
    return column_setting("prompt", *prompt) + " and " + column_setting("completion", *completion);
  }
  if (const auto chat = key_like(keys, {"messages", "conversations", "chat", "turns"})) {
    return column_setting("messages", *chat);
  }
  const auto length = [&record](const std::string& key) {
    const Record& value = sdk::member(record, key);
    return value.is_string() ? value.get_ref<const std::string&>().size() : 0;
  };
  return column_setting("text",
                        key_like(keys, {"text", "content", "body", "document", "article", "code"})
                            .value_or(*std::ranges::max_element(keys, {}, length)));
}

[[noreturn]] void refuse_preferences(KeyList keys, const Record& record, const Columns& columns) {
  const std::string_view chosen = columns.key_of("chosen");
  const Record& better = sdk::member(record, chosen);
  const auto prompt =
      key_like(keys, {"prompt", "question", "instruction", "input", "conversations"});
  const bool is_whole_chat = looks_like_messages(better) && better.size() > 1;
  throw Refusal(std::format(
      "the record has {}. That is preference data, and this objective would not learn from the "
      "rejected answers; train on it with objective.name=dpo, or to train on the chosen ones "
      "alone, set {}",
      listed_keys(keys),
      is_whole_chat ? column_setting("messages", chosen)
      : prompt ? column_setting("prompt", *prompt) + " and " + column_setting("completion", chosen)
               : column_setting(better.is_string() ? "text" : "messages", chosen)));
}

}  // namespace

std::optional<std::string> key_like(KeyList keys, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (const auto found = std::ranges::find(keys, word, sdk::lower_case); found != keys.end()) {
      return *found;
    }
  }
  return std::nullopt;
}

std::string column_setting(std::string_view role, std::string_view key) {
  return std::format("data.columns.{}={}", role, in_quotes(key));
}

std::string listed_keys(KeyList keys) {
  constexpr size_t most_listed = 30;
  std::vector<std::string> names;
  for (const std::string& key : keys.first(std::min(keys.size(), most_listed))) {
    names.push_back(in_quotes(key));
  }
  return keys.empty()
             ? "no keys"
             : std::format("the key{} {}{}", keys.size() > 1 ? "s" : "", sdk::join(names, ", "),
                           keys.size() > most_listed ? ", ..." : "");
}

std::vector<std::string> keys_of(const Record& record) {
  std::vector<std::string> keys;
  if (record.is_object()) {
    for (const auto& [key, value] : record.get_ref<const Record::object_t&>()) {
      if (!value.is_null()) {
        keys.push_back(key);
      }
    }
  }
  return keys;
}

std::optional<Shape> shape_of(KeyList keys, const ShapeRules& rules) {
  const Columns& columns = rules.columns;
  const auto has = [&](std::string_view role) {
    return std::ranges::find(keys, columns.key_of(role)) != keys.end();
  };
  const auto if_so = [](bool holds, Shape shape) {
    return holds ? std::optional(shape) : std::nullopt;
  };
  const bool has_pair = has("prompt") && has("completion");
  if (columns.is_stated("messages")) {
    return if_so(has("messages"), Shape::messages);
  }
  if (columns.is_stated("text")) {
    return if_so(has("text"), Shape::text);
  }
  if (!rules.is_basic && has("chosen") && has("rejected") && !columns.is_stated("completion")) {
    return Shape::preference;
  }
  if (columns.is_stated("prompt") || columns.is_stated("completion")) {
    return if_so(has_pair, Shape::completion);
  }
  if (has("messages") || has_pair) {
    return has("messages") ? Shape::messages : Shape::completion;
  }
  // Text beside another shape was made from it, for some other model's format and with no mask.
  const bool has_text = has("text");
  if (has_text && rules.is_basic) {
    return Shape::text;
  }
  if (has("input_ids") && (!has_text || std::ranges::any_of(target_keys, has))) {
    return Shape::token_ids;
  }
  if (rules.has_chat_format || !has_text) {
    if (has("conversations") || has("conversation")) {
      return Shape::conversations;
    }
    if (has("instruction") && (has("output") || has("response"))) {
      return Shape::alpaca;
    }
  }
  return if_so(has_text, Shape::text);
}

bool is_known_key(std::string_view key, const Columns& columns) {
  static const std::set<std::string_view> known{
      "text",      "prompt",       "completion",  "messages",  "conversations",
      "system",    "conversation", "tools",       "functions", "chat_template_kwargs",
      "documents", "instruction",  "input",       "context",   "output",
      "response",  "history",      "chosen",      "rejected",  "label",
      "train",     "weight",       "loss_weight", "input_ids", "attention_mask"};
  return known.contains(key) || std::ranges::count(target_keys, key) > 0 || columns.names(key);
}

void refuse_shape(KeyList keys, const Record& record, const ShapeRules& rules) {
  if (shape_of(keys, rules) == Shape::preference) {
    refuse_preferences(keys, record, rules.columns);
  }
  for (const char* role : {"messages", "text", "prompt", "completion"}) {
    const std::string_view key = rules.columns.key_of(role);
    if (rules.columns.is_stated(role) && std::ranges::count(keys, key) == 0) {
      throw Refusal(std::format("the record has {}, and not {}, which data.columns.{} names",
                                listed_keys(keys), in_quotes(key), role));
    }
  }
  throw Refusal(std::format(
      R"(the record has {}, and needs "text", "messages", or "prompt" and "completion"; {}, or )"
      R"(to learn the file as it is, set data.format to "text")",
      listed_keys(keys),
      keys.empty() ? "make it an object with those"
                   : "say which key holds what, as with " + likely_columns(keys, record)));
}

}  // namespace trainer::data
