// The chat formats that a user can state, as Jinja templates that `transformers` reads too. This
// header needs only the standard library.
#pragma once

#include <array>
#include <format>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace trainer::sdk {

struct StatedChat {
  struct Role {
    std::string prefix;
    std::string suffix;
  };

  std::string begin;
  Role system;
  Role user;
  Role assistant;
  /// Removes the white space around each message.
  bool trims = false;
};

inline std::string jinja_string(std::string_view text) {
  std::string quoted = "'";
  for (const char byte : text) {
    const bool is_plain = (byte & 0xE0) != 0 && byte != '\\' && byte != '\'';
    quoted += is_plain ? std::string{byte} : byte == '\n' ? "\\n" : std::format("\\x{:02x}", +byte);
  }
  return quoted + "'";
}

inline std::string template_of(const StatedChat& chat) {
  const auto turn = [&chat](const StatedChat::Role& role) {
    return std::format("{{{{ {} + turn.content{} + {} }}}}", jinja_string(role.prefix),
                       chat.trims ? " | trim" : "", jinja_string(role.suffix));
  };
  return "{{ " + jinja_string(chat.begin) + " }}{% for turn in messages %}" +
         "{% if turn.role == 'system' %}" + turn(chat.system) +              //
         "{% elif turn.role == 'user' %}" + turn(chat.user) +                //
         "{% elif turn.role == 'assistant' %}" + turn(chat.assistant) +      //
         "{% else %}{{ raise_exception('there is no role ' + turn.role) }}"  //
         "{% endif %}{% endfor %}{% if add_generation_prompt %}{{ " +
         jinja_string(chat.assistant.prefix) + " }}{% endif %}";
}

inline constexpr std::array<std::string_view, 4> chat_format_names{"chatml", "llama2", "llama3",
                                                                   "mistral"};

/// `begin` and `end` are the texts of the tokens that open and end a document.
inline std::string template_of_format(std::string_view name, const std::string& begin,
                                      const std::string& end) {
  if (name == "chatml" || name == "llama3") {
    const bool is_chatml = name == "chatml";
    const auto role = [is_chatml](const std::string& word) -> StatedChat::Role {
      if (is_chatml) {
        return {"<|im_start|>" + word + "\n", "<|im_end|>\n"};
      }
      return {"<|start_header_id|>" + word + "<|end_header_id|>\n\n", "<|eot_id|>"};
    };
    return template_of(
        {is_chatml ? "" : begin, role("system"), role("user"), role("assistant"), !is_chatml});
  }
  // In the other two, a system message becomes part of the first question.
  const std::string start =
      "{% set begin = " + jinja_string(begin) + " %}{% set end = " + jinja_string(end) +
      " %}{% set skipped = 1 if messages[0].role == 'system' else 0 %}"
      "{% for turn in messages[skipped:] %}"
      "{% if turn.role != ('user' if loop.index is odd else 'assistant') %}"
      "{{ raise_exception('after any system message, user and assistant must take turns') }}"
      "{% endif %}{% set has_system = loop.first and skipped %}{% if loop.index is odd %}";
  if (name == "llama2") {
    return start +
           R"({% set system = '<<SYS>>\n' + messages[0].content + '\n<</SYS>>\n\n' if has_system %})"
           "{{ begin }}[INST] {{ (system ~ turn.content) | trim }} [/INST]"
           "{% else %}{{ ' ' + turn.content | trim + ' ' + end }}{% endif %}{% endfor %}";
  }
  return start + R"({% set system = messages[0].content + '\n\n' if has_system %})"
                 "{{ begin if loop.first }} [INST] {{ system ~ turn.content }} [/INST]"
                 "{% else %}{{ ' ' + turn.content + end }}{% endif %}{% endfor %}";
}

/// The value of a key of the table `data.chat`, such as "user_prefix", if it is set.
using ChatOption = std::function<std::optional<std::string>(const std::string& key)>;

/// Nothing if the table is empty.
inline std::optional<std::string> template_of_options(const ChatOption& option,
                                                      const std::string& begin,
                                                      const std::string& end) {
  if (const std::optional<std::string> name = option("format")) {
    return template_of_format(*name, begin, end);
  }
  bool is_stated = false;
  const auto text = [&](const std::string& key, const std::string& fallback = "") {
    is_stated = is_stated || option(key);
    return option(key).value_or(fallback);
  };
  const StatedChat chat{.begin = text("begin", begin),
                        .system = {text("system_prefix"), text("system_suffix")},
                        .user = {text("user_prefix"), text("user_suffix")},
                        .assistant = {text("assistant_prefix"), text("assistant_suffix", end)}};
  return is_stated ? std::optional(template_of(chat)) : std::nullopt;
}

}  // namespace trainer::sdk
