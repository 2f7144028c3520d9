// Tells by a record's keys what it holds.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/columns.h"
#include "records/values.h"

namespace trainer::data {

enum class Shape { preference, messages, completion, token_ids, conversations, alpaca, text };

struct ShapeRules {
  Columns columns;
  /// `data.records` is "basic".
  bool is_basic = false;
  bool has_chat_format = true;
};

/// The keys whose values are not null.
std::vector<std::string> keys_of(const Record& record);

std::optional<Shape> shape_of(std::span<const std::string> keys, const ShapeRules& rules);

/// Whether a record of some shape may use this key.
bool is_known_key(std::string_view key, const Columns& columns);

/// For keys of no shape or of preference data. Throws a Refusal that lists them, with the options
/// that would probably make them fit. Values that `record` has improve that guess.
[[noreturn]] void refuse_shape(std::span<const std::string> keys, const Record& record,
                               const ShapeRules& rules);

}  // namespace trainer::data
