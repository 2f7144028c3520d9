// Tells by a record's keys what it holds.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/data.h>

#include "records/columns.h"
#include "records/values.h"

namespace trainer::data {

enum class Shape { preference, messages, completion, token_ids, conversations, alpaca, text };

struct ShapeRules {
  Columns columns;
  /// `data.records` is "basic".
  bool is_basic = false;
  bool has_chat_format = true;
  RecordKind kind = RecordKind::sequences;
};

/// The keys whose values are not null.
std::vector<std::string> keys_of(const Record& record);

std::optional<Shape> shape_of(std::span<const std::string> keys, const ShapeRules& rules);

/// Whether a record of some shape may use this key.
bool is_known_key(std::string_view key, const Columns& columns);

/// The key that is the earliest of these words, case aside.
std::optional<std::string> key_like(std::span<const std::string> keys,
                                    std::initializer_list<std::string_view> words);
/// For messages: `the keys "a", "b"`, and `data.columns.role="key"`.
std::string listed_keys(std::span<const std::string> keys);
std::string column_setting(std::string_view role, std::string_view key);

/// For keys of no shape or of preference data. Throws a Refusal that lists them, with the options
/// that would probably make them fit. Values that `record` has improve that guess.
[[noreturn]] void refuse_shape(std::span<const std::string> keys, const Record& record,
                               const ShapeRules& rules);

}  // namespace trainer::data
