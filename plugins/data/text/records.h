// Parses one line of a JSON Lines file into a text, a completion or a chat.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <trainer/api/data.h>

namespace trainer::data {

struct Completion {
  std::string prompt;
  std::string completion;
};

using Chat = std::vector<Message>;
/// A string is a text.
using Record = std::variant<std::string, Completion, Chat>;

bool is_json(std::string_view line);

/// Throws a Refusal with the cause; the caller adds the file and the line.
Record parse_record(std::string_view line);

}  // namespace trainer::data
