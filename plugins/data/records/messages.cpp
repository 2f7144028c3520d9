#include "records/messages.h"

#include <format>
#include <map>
#include <string>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::data {
namespace {

std::string name_within(std::string_view key, std::string_view owner) {
  return std::format("\"{}\" of {}", key, owner);
}

/// Unknown roles are refused, since a template would print them and leave their answers untrained.
const std::string& usual_role(const std::string& role, std::string_view owner) {
  static const std::map<std::string, std::string> roles{
      {"system", "system"},     {"developer", "developer"}, {"user", "user"},
      {"human", "user"},        {"assistant", "assistant"}, {"gpt", "assistant"},
      {"chatgpt", "assistant"}, {"bing", "assistant"},      {"bard", "assistant"},
      {"bot", "assistant"},     {"model", "assistant"},     {"function_call", "assistant"},
      {"tool", "tool"},         {"function", "tool"},       {"function_response", "tool"},
      {"observation", "tool"},  {"ipython", "tool"}};
  const auto found = roles.find(sdk::lower_case(role));
  if (found == roles.end()) {
    throw Refusal(std::format("{} has the role {}; rename it to system, user, assistant or tool",
                              owner, in_quotes(role)));
  }
  return found->second;
}

/// Makes each part {"type": "text", "text": ...}, and moves those of reasoning to the message.
Record text_parts(Record parts, Record& message, const std::string& owner) {
  Record texts = Record::array();
  for (Record& part : parts) {
    const Record& type = sdk::member(part, "type");
    if (type == "thinking" && sdk::member(part, "thinking").is_string()) {
      message["reasoning_content"] = sdk::member_or<std::string>(message, "reasoning_content", "") +
                                     part["thinking"].get<std::string>();
      continue;
    }
    if (type.is_string() && !has_value(part, "text")) {
      throw Refusal(std::format("{} has a part of the type {}, and only text can be trained on",
                                owner, in_quotes(type.get_ref<const std::string&>())));
    }
    Record text = part.is_string() ? std::move(part) : take_value(part, "text");
    texts.push_back(
        {{"type", "text"}, {"text", as_string(std::move(text), "the text of a part of " + owner)}});
  }
  return texts;
}

/// A tool's result may be any JSON, so only its form tells a list of parts.
bool is_list_of_parts(const Record& content, bool is_result) {
  if (!content.is_array() || !is_result) {
    return content.is_array();
  }
  return !content.empty() && (sdk::member(content[0], "type") == "text" ||
                              (content[0].size() == 1 && has_value(content[0], "text")));
}

Record usual_calls(Record given, const std::string& owner) {
  Record calls = unpacked(std::move(given));
  if (!calls.is_array()) {
    calls = Record::array({std::move(calls)});
  }
  for (Record& call : calls) {
    if (has_value(call, "name") && !has_value(call, "function")) {
      Record function{{"name", call["name"]},
                      {"arguments", call.value("arguments", Record::object())}};
      call.erase("name");
      call.erase("arguments");
      call["function"] = std::move(function);
    }
    if (!sdk::member(sdk::member(call, "function"), "name").is_string()) {
      throw Refusal(std::format(
          R"(a tool call of {} names no function; write it as {{"type": "function", "function": )"
          R"({{"name": ..., "arguments": {{...}}}}}})",
          owner));
    }
    call.emplace("type", "function");
    Record& arguments = call["function"]["arguments"];
    if (arguments.is_null() || sdk::is_empty_string(arguments)) {
      arguments = Record::object();
    }
  }
  return calls;
}

/// The keys with which other programs leave an answer out, or weight it.
float take_weight(Record& message, const std::string& owner) {
  float weight = 1;
  for (const char* key : {"weight", "loss_weight", "loss_mask", "loss", "train", "training"}) {
    if (has_value(message, key)) {
      weight *= as_weight(take_value(message, key), name_within(key, owner));
    }
  }
  return weight;
}

/// Keeps what `data.records = "basic"` reads.
Record basic_message(Record message) {
  Record kept{{"role", take_value(message, "role")}, {"content", take_value(message, "content")}};
  if (sdk::member(message, "weight") == 0) {
    kept["weight"] = 0;
  }
  for (const char* key : {"tool_calls", "function_call"}) {
    if (!sdk::member(message, key).empty()) {
      throw Refusal(R"(it has tool calls, which data.records = "basic" does not read)");
    }
  }
  return kept;
}

}  // namespace

void ConversationBuilder::add_messages(Record messages, std::string_view key, float weight) {
  messages = unpacked(std::move(messages));
  if (!messages.is_array()) {
    throw Refusal(
        std::format("{} must be a list of messages, not {}", in_quotes(key),
                    messages.is_string() ? "a string that is no JSON list" : messages.type_name()));
  }
  for (Record& message : messages) {
    add_message(is_basic_ ? basic_message(std::move(message)) : std::move(message), weight);
  }
}

void ConversationBuilder::add_message(Record message, float weight) {
  const std::string owner = std::format("message {}", chat_.messages.size() + 1);
  if (!message.is_object()) {
    throw Refusal(std::format(R"({} must be an object with "role" and "content", not {})", owner,
                              message.type_name()));
  }
  const bool is_sharegpt = !has_value(message, "role") && has_value(message, "from");
  is_sharegpt_ = is_sharegpt_ || is_sharegpt;
  const char* role_key = is_sharegpt ? "from" : "role";
  const char* content_key = is_sharegpt && !has_value(message, "content") ? "value" : "content";
  const std::string given = as_string(take_value(message, role_key), name_within(role_key, owner));
  const std::string& role = usual_role(given, owner);
  Record content = without_nulls(take_value(message, content_key), owner);

  Record calls = given == "function_call" ? std::exchange(content, Record()) : Record();
  for (const char* key : {"function_call", "tool_calls"}) {
    if (Record more = take_value(message, key);
        !more.empty() && !sdk::is_empty_string(more) && more != "[]") {
      calls = std::move(more);
    }
  }
  if (!calls.is_null()) {
    message["tool_calls"] = usual_calls(without_nulls(std::move(calls), owner), owner);
  }
  if (is_list_of_parts(content, role == "tool")) {
    content = text_parts(std::move(content), message, owner);
  } else if (role != "tool" || content.is_null()) {
    const bool may_lack_content =
        role == "assistant" && content.is_null() && has_value(message, "tool_calls");
    content =
        may_lack_content ? "" : as_string(std::move(content), name_within(content_key, owner));
  }
  chat_.weights.push_back(take_weight(message, owner) * (role == "assistant" ? weight : 0));

  Record::object_t usual;
  usual.reserve(message.size() + 2);
  usual.emplace_back("role", role);
  usual.emplace_back("content", std::move(content));
  for (auto& [key, value] : message.get_ref<Record::object_t&>()) {
    // Calls that came in a string keep their nulls, which no table has added.
    if (!value.is_null()) {
      usual.emplace_back(
          key, key == "tool_calls" ? std::move(value) : without_nulls(std::move(value), owner));
    }
  }
  chat_.messages.push_back(std::move(usual));
}

void ConversationBuilder::add_text(const char* role, std::string text, float weight) {
  chat_.messages.push_back({{"role", role}, {"content", std::move(text)}});
  chat_.weights.push_back(weight);
}

void ConversationBuilder::set_system(std::string text) {
  Record message{{"role", "system"}, {"content", std::move(text)}};
  if (!chat_.messages.empty() && chat_.messages[0]["role"] == "system") {
    Record& own = chat_.messages[0]["content"];
    if (!sdk::is_empty_string(own) && own != message["content"]) {
      throw Refusal(
          "the record has a system message, and its messages begin with another; remove one, or "
          "set data.columns.system=\"\" to keep the one among the messages");
    }
    own = std::move(message["content"]);
    return;
  }
  chat_.messages.insert(chat_.messages.begin(), std::move(message));
  chat_.weights.insert(chat_.weights.begin(), 0);
}

void ConversationBuilder::set_tools(Record tools, std::string_view key, bool are_bare) {
  tools = unpacked(without_nulls(std::move(tools), in_quotes(key)));
  // Llama's templates would write their instructions for an empty list too.
  if (tools.empty() || sdk::is_empty_string(tools)) {
    return;
  }
  if (tools.is_object()) {
    tools = Record::array({std::move(tools)});
  }
  for (Record& tool : tools) {
    tool = unpacked(std::move(tool));
    if (!tool.is_object()) {
      throw Refusal(in_quotes(key) + " must be a list of JSON schemas, or a string that holds one");
    }
    if ((are_bare || is_sharegpt_) && !tool.contains("function")) {
      tool = Record{{"type", "function"}, {"function", std::move(tool)}};
    }
  }
  chat_.variables["tools"] = std::move(tools);
}

void ConversationBuilder::add_variables(Record variables, std::string_view key) {
  variables = without_nulls(unpacked(std::move(variables)), in_quotes(key));
  if (variables.is_object()) {
    chat_.variables.update(variables);
  } else if (!variables.is_null()) {
    throw Refusal(
        std::format("{} must be an object, not {}", in_quotes(key), variables.type_name()));
  }
}

}  // namespace trainer::data
