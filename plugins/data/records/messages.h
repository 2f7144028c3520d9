// Reads messages in the forms that data sets are published in, and writes them in OpenAI's.
#pragma once

#include <string_view>

#include "conversation.h"
#include "records/values.h"

namespace trainer::data {

/// Each function throws a Refusal with the cause alone.
class ConversationBuilder {
 public:
  /// With `is_basic`, as `data.records = "basic"` says.
  explicit ConversationBuilder(bool is_basic) : is_basic_(is_basic) {}

  /// Each answer's own weight is multiplied by `weight`. `key` is where the record had the list.
  void add_messages(Record messages, std::string_view key, float weight);
  void add_text(const char* role, std::string text, float weight);
  /// Goes before the messages, unless they begin with it.
  void set_system(std::string text);
  /// With `are_bare`, they may lack the object {"type": "function", "function": ...} around each.
  void set_tools(Record tools, std::string_view key, bool are_bare);
  void add_variables(Record variables, std::string_view key);

  Conversation finish() { return std::move(chat_); }

 private:
  void add_message(Record message, float weight);

  bool is_basic_;
  /// Some message has ShareGPT's keys.
  bool is_sharegpt_ = false;
  Conversation chat_;
};

}  // namespace trainer::data
