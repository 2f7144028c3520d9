#include "chat_options.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <format>
#include <map>

#include <trainer/sdk/chat/formats.h>
#include <trainer/sdk/io/spelling.h>

#include "chat.h"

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

/// The options under `chat.variables` that are set, by the names of their variables.
std::map<std::string, std::string> variable_options(const Options& options) {
  constexpr std::string_view table = "chat.variables.";
  std::map<std::string, std::string> found;
  for (const Option* option : options.declared()) {
    if (option->name().starts_with(table) && options.has(option->name())) {
      found[option->name().substr(table.size())] = option->name();
    }
  }
  return found;
}

jinja::Object object_for(const Value& value) {
  using jinja::Object;
  if (value.holds<Value::List>()) {
    std::vector<Object> items(value.list().size());
    std::ranges::transform(value.list(), items.begin(), object_for);
    return Object::list(std::move(items));
  }
  if (value.holds<std::string>()) {
    // Python's False would else be a string, and so true.
    const std::string word = sdk::lower_case(value.string());
    return word == "true" || word == "false" ? Object::boolean(word == "true")
                                             : Object::text(value.string());
  }
  return value.holds<bool>()      ? Object::boolean(value.boolean())
         : value.holds<int64_t>() ? Object::integer(value.integer())
                                  : Object::floating(value.real());
}

/// Midnight of `chat.date`, in seconds since 1970.
int64_t stated_time(const Options& options) {
  const std::string& date = options.string("chat.date");
  std::tm parts{};
  const bool is_parsed = ::strptime(date.c_str(), "%Y-%m-%d", &parts) != nullptr;
  const std::chrono::sys_seconds time{std::chrono::seconds(::timegm(&parts))};
  if (!is_parsed || std::format("{:%F}", time) != date) {
    options.refuse("chat.date", "expected a day, as in \"2025-01-31\"");
  }
  return time.time_since_epoch().count();
}

}  // namespace

void declare_chat_options(Options& options) {
  options
      .declare("records", OptionType::choice,
               "How much of a chat record is read; basic reads only roles, contents and weights of "
               "0, and gives the template no date")
      .words({"full", "basic"})
      .by_default("full")
      .formerly("basic")
      .on_resume(OnResume::harmless)
      .also_for(OptionUse::tokenizing);
  options
      .declare("chat.variables.NAME", OptionType::string,
               "A variable of the chat template, such as enable_thinking, of any type")
      .on_resume(OnResume::harmless);
  options.declare("chat.date", OptionType::string, "The date that a chat template gets as today's")
      .by_default_from("the day on which the run begins, in UTC")
      .on_resume(OnResume::harmless);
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
                   "this replaces the model's template, and nothing would separate a question from "
                   "its answer; set data.chat.assistant_prefix or data.chat.user_suffix too");
  }
  return sdk::template_of_options(option, begin, end).value_or("");
}

ChatSettings read_chat_settings(Options& options, const ChatTemplate& source) {
  ChatSettings settings{.is_basic = options.is("records", "basic")};
  if (!settings.is_basic && source.text.find("strftime_now") != std::string::npos) {
    // A resume would derive a resolved value again, and keeps one that was set.
    if (!options.has("chat.date")) {
      options.set("chat.date", std::format("{:%F}", std::chrono::system_clock::now()), "today");
    }
    settings.variables["strftime_now"] = jinja::Object::clock(stated_time(options));
  } else {
    options.warn_of_no_effect("chat.date", "on a chat template that gets no date");
  }
  for (const auto& [name, option] : variable_options(options)) {
    if (name == "messages" || name == "add_generation_prompt") {
      options.refuse(option, "the template gets this from each chat; remove it");
    }
    settings.variables[name] = object_for(options.value(option));
    settings.stated_variables.push_back(name + " = " + options.value(option).to_toml());
  }
  return settings;
}

void warn_of_idle_variables(const Options& options, const Chat& chat) {
  for (const auto& [name, option] : variable_options(options)) {
    if (!chat.mentions(name)) {
      options.warn_of_no_effect(option, "on a chat template that has no such variable");
    }
  }
}

}  // namespace trainer::data::tokenizing
