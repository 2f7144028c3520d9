#include "records/cells.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>

#include "records/kinds.h"
#include "records/python_literal.h"
#include "records/token_ids.h"

namespace trainer::data {
namespace {

bool has_role(std::string_view key, std::initializer_list<std::string_view> roles,
              const Columns& columns) {
  return std::ranges::any_of(roles, [&](auto role) { return key == columns.key_of(role); });
}

/// An empty cell is a missing key, unless the row needs it to have a shape at all.
void remove_empty_cells(Record::object_t& cells, const ShapeRules& rules) {
  std::vector<std::string> filled;
  for (const auto& [key, value] : cells) {
    if (!sdk::is_empty_string(value)) {
      filled.push_back(key);
    }
  }
  if (filled.size() == cells.size()) {
    return;
  }
  const bool has_shape = fits_rules(filled, rules);
  for (auto& [key, value] : cells) {
    const bool is_needed = !has_shape && has_role(key,
                                                  {"text", "prompt", "completion", "instruction",
                                                   "output", "response", "chosen", "rejected"},
                                                  rules.columns);
    if (sdk::is_empty_string(value) && !is_needed) {
      value = nullptr;
    }
  }
}

/// Null unless the text is a list of messages.
Record messages_in_cell(const std::string& text) {
  if (!text.starts_with("[{")) {
    return nullptr;
  }
  try {
    std::optional<Record> literal = parse_python_literal(text);
    Record list = literal ? std::move(*literal) : unpacked(text);
    const bool has_messages =
        list.is_array() && (has_value(list[0], "role") || has_value(list[0], "from"));
    return has_messages ? std::move(list) : Record();
  } catch (const Refusal&) {
    return nullptr;  // A text may well say "[{...}]".
  }
}

}  // namespace

void interpret_cells(Record& record, const ShapeRules& rules) {
  auto& cells = record.get_ref<Record::object_t&>();
  remove_empty_cells(cells, rules);
  for (auto& [key, value] : cells) {
    if (!value.is_string()) {
      continue;
    }
    const auto& text = value.get_ref<const std::string&>();
    if (has_role(key, {"prompt", "completion", "chosen", "rejected"}, rules.columns)) {
      if (Record messages = messages_in_cell(text); !messages.is_null()) {
        value = std::move(messages);
      }
    } else if (has_role(
                   key,
                   {"messages", "conversations", "conversation", "history", "tools", "functions",
                    "documents", "chat_template_kwargs", "input_ids", "attention_mask"},
                   rules.columns) ||
               std::ranges::count(target_keys, key) > 0) {
      // Other JSON stays a string, which is read as it is in any format.
      if (std::optional<Record> literal = parse_python_literal(text)) {
        value = std::move(*literal);
      } else if (key == "documents") {
        value = unpacked(std::move(value));
      }
    }
  }
}

}  // namespace trainer::data
