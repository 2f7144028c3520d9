// A chat with all that a template may read of it.
#pragma once

#include <span>
#include <vector>

#include <nlohmann/json.hpp>

#include <trainer/api/data.h>

namespace trainer::data {

struct Conversation {
  /// In OpenAI's form, and with no nulls. Each has a `role` and a `content`, which is a string, a
  /// list of parts of the type "text", or any value for a tool's result. Each of its `tool_calls`
  /// has a `function` with a `name` and `arguments`.
  nlohmann::ordered_json messages = nlohmann::ordered_json::array();
  /// For each message, how much it counts in the loss if it is an answer.
  std::vector<float> weights;
  /// `tools`, and whatever else the template gets for this chat alone.
  nlohmann::ordered_json variables = nlohmann::ordered_json::object();

  static Conversation of(std::span<const Message> plain) {
    Conversation chat;
    for (const Message& message : plain) {
      chat.messages.push_back({{"role", message.role}, {"content", message.content}});
      chat.weights.push_back(message.is_trained ? 1 : 0);
    }
    return chat;
  }
};

}  // namespace trainer::data
