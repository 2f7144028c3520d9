#include "chat_dialect.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>

#include "jinja/from_json.h"
#include "jinja/printing.h"

namespace trainer::data::tokenizing {
namespace {

/// Mistral's templates ask for nine letters or digits.
constexpr const char* sample_call_id = "call00001";

Dialect::Json text_part(std::string text) {
  return {{"type", "text"}, {"text", std::move(text)}};
}

/// As Python's `json.dumps` spaces it, which is what models have seen.
std::string dumped(const Dialect::Json& value) {
  jinja::Budget unlimited(SIZE_MAX);
  return std::string(jinja::json_text(jinja::object_of(value), {}, unlimited).view());
}

bool shows(const std::optional<std::string>& text, std::initializer_list<const char*> wanted,
           std::initializer_list<const char*> unwanted = {}) {
  const auto is_there = [&text](const char* word) { return text->find(word) != std::string::npos; };
  return text && std::ranges::all_of(wanted, is_there) && std::ranges::none_of(unwanted, is_there);
}

}  // namespace

Dialect::Json Dialect::sample(const char* role, const char* content) const {
  Json message{{"role", role}, {"content", content}};
  adapt_content(message);
  return message;
}

Dialect::Json Dialect::sample_call(const Json& arguments) const {
  Json message = sample("assistant", "");
  if (calls_need_none_) {
    message["content"] = nullptr;
  }
  message["tool_calls"].push_back({{"id", sample_call_id},
                                   {"type", "function"},
                                   {"function", {{"name", "Callee"}, {"arguments", arguments}}}});
  return message;
}

void Dialect::learn(const Render& render) {
  learn_calls(render);
  learn_contents(render);
  for (const std::string_view key : reasoning_keys) {
    Json answer = sample("assistant", "Answer");
    answer[key] = "Pondering";
    if (shows(render(Json::array({sample("user", "Question"), answer})), {"Pondering"})) {
      shown_reasoning_.insert(key);
    }
  }
}

void Dialect::learn_calls(const Render& render) {
  const Json arguments{{"sought", "Operand"}};
  for (const bool with_none : {false, true}) {
    calls_need_none_ = with_none;
    const auto text_for = [&](const Json& form) {
      return render(Json::array({sample("user", "Question"), sample_call(form)}));
    };
    const std::optional<std::string> of_object = text_for(arguments);
    const std::optional<std::string> of_text = text_for(dumped(arguments));
    if (shows(of_object, {"Callee", "Operand"}, {"{'sought'"})) {
      arguments_ = of_object == of_text ? Arguments::either : Arguments::object;
      return;
    }
    if (shows(of_text, {"Callee", "Operand"})) {
      arguments_ = Arguments::text;
      return;
    }
  }
  calls_need_none_ = false;
}

void Dialect::learn_contents(const Render& render) {
  Json result = sample("tool", "Result");
  result.update({{"name", "Callee"}, {"tool_call_id", sample_call_id}});
  const Json question = sample("user", "Question");
  const Json call = sample_call(arguments_ == Arguments::text ? Json("{}") : Json::object());
  const auto text_with = [&render](Json messages, size_t index, const Json& content) {
    messages[index]["content"] = content;
    return render(messages);
  };
  const Json exchange = Json::array({question, call, result});
  takes_objects_as_results_ =
      shows(text_with(exchange, 2, {{"found", "Outcome"}}), {"found", "Outcome"}, {"{'found'"});

  const Json parts = Json::array({text_part("Former"), text_part("Latter")});
  const Json talk = Json::array({question, sample("assistant", "Answer")});
  const Json ruled = Json::array({sample("system", "Rules"), question});
  for (const auto& [messages, index] : std::initializer_list<std::pair<const Json*, size_t>>{
           {&ruled, 0}, {&talk, 0}, {&talk, 1}, {&exchange, 2}}) {
    if (shows(text_with(*messages, index, parts), {"Former", "Latter"}, {"'text'", "\"text\""})) {
      roles_with_parts_.insert((*messages)[index]["role"].get<std::string>());
    }
  }
}

void Dialect::adapt(Json& message) const {
  const bool is_silent = message["content"].empty() || sdk::is_empty_string(message["content"]);
  adapt_content(message);
  if (message.contains("tool_calls")) {
    adapt_calls(message);
    if (calls_need_none_ && is_silent) {
      message["content"] = nullptr;
    }
  }
  const auto is_there = [&message](std::string_view key) { return message.contains(key); };
  if (const auto* given = std::ranges::find_if(reasoning_keys, is_there);
      given != reasoning_keys.end() && !shown_reasoning_.empty() &&
      std::ranges::none_of(shown_reasoning_, is_there)) {
    Json reasoning = std::move(message[*given]);
    message.erase(*given);
    message[*shown_reasoning_.begin()] = std::move(reasoning);
  }
}

void Dialect::adapt_content(Json& message) const {
  Json& content = message["content"];
  const auto& role = message["role"].get_ref<const std::string&>();
  const bool has_parts =
      content.is_array() &&
      (role != "tool" || (!content.empty() && sdk::member(content[0], "type") == "text"));
  if (has_parts && (content.empty() || !roles_with_parts_.contains(role))) {
    std::string joined;
    for (const Json& part : content) {
      joined += part["text"].get_ref<const std::string&>();
    }
    content = std::move(joined);
  } else if (!has_parts && !content.is_string() &&
             !(content.is_object() && takes_objects_as_results_)) {
    content = dumped(content);
  }
  if (needs_parts_ && content.is_string()) {
    content = Json::array({text_part(std::move(content.get_ref<std::string&>()))});
  }
}

void Dialect::adapt_calls(Json& message) const {
  for (Json& call : message["tool_calls"]) {
    Json& arguments = call["function"]["arguments"];
    if (arguments_ == Arguments::text && !arguments.is_string()) {
      arguments = dumped(arguments);
    } else if (arguments_ == Arguments::object && arguments.is_string()) {
      try {
        arguments = sdk::interpret_json<Json>(arguments.get_ref<const std::string&>(),
                                              "the string of arguments in a tool call",
                                              [](Json parsed) { return parsed; });
      } catch (const Damage& damage) {
        throw Refusal(damage.what());
      }
    }
  }
}

}  // namespace trainer::data::tokenizing
