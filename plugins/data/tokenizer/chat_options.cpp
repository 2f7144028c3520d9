#include "chat_options.h"

#include <algorithm>
#include <array>

#include <trainer/sdk/chat/formats.h>

namespace trainer::data::tokenizing {
namespace {

struct ChatPart {
  const char* option;
  const char* help;
  const char* fallback = "none";
};

constexpr std::array chat_parts{
    ChatPart{"chat.begin", "The text before a chat", "the tokens that open a document"},
    ChatPart{"chat.system_prefix", "The text before a system message"},
    ChatPart{"chat.system_suffix", "The text after a system message"},
    ChatPart{"chat.user_prefix", "The text before a user's message"},
    ChatPart{"chat.user_suffix", "The text after a user's message"},
    ChatPart{"chat.assistant_prefix", "The text before an answer"},
    ChatPart{"chat.assistant_suffix", "The text after an answer", "the token that ends a document"},
};

}  // namespace

void declare_chat_options(Options& options) {
  options.declare("chat.format", OptionType::choice, "A known chat format")
      .words({sdk::chat_format_names.begin(), sdk::chat_format_names.end()})
      .by_default_from("the model's own template")
      .on_resume(OnResume::harmless);
  for (const ChatPart& part : chat_parts) {
    options.declare(part.option, OptionType::string, part.help)
        .by_default_from(part.fallback)
        .on_resume(OnResume::harmless);
  }
}

std::string stated_chat_template(const Options& options, const Definition& definition) {
  std::string begin;
  for (const TokenId token : definition.opening) {
    begin += definition.for_chats->text_of(token);
  }
  const std::string end =
      definition.closing ? definition.for_chats->text_of(*definition.closing) : "";
  const auto stated = std::ranges::find_if(
      chat_parts, [&options](const ChatPart& part) { return options.has(part.option); });
  const sdk::ChatOption option = [&options](const std::string& key) {
    return options.has("chat." + key) ? std::optional(options.string("chat." + key)) : std::nullopt;
  };

  if (stated != chat_parts.end() && option("format")) {
    options.refuse(stated->option, "data.chat.format is set too; remove one");
  }
  if (stated != chat_parts.end() && option("user_suffix").value_or("").empty() &&
      option("assistant_prefix").value_or("").empty()) {
    options.refuse(stated->option,
                   "this replaces the model's template, and nothing would part a question from its "
                   "answer; set data.chat.assistant_prefix or data.chat.user_suffix too");
  }
  return sdk::template_of_options(option, begin, end).value_or("");
}

}  // namespace trainer::data::tokenizing
