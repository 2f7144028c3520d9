// The options `data.chat`, with which a user states a chat format.
#pragma once

#include <string>
#include <vector>

#include <trainer/api/options.h>

#include "definition.h"
#include "jinja/render.h"

namespace trainer::data::tokenizing {

class Chat;

struct ChatSettings {
  /// `data.records` is "basic".
  bool is_basic = false;
  /// What the options give the template, with its date.
  jinja::Variables variables;
  /// Those of `chat.variables`, as lines of TOML in order of name.
  std::vector<std::string> stated_variables;
};

/// Also `records`.
void declare_chat_options(Options& options);

/// Empty if the table `chat` states no format.
std::string stated_chat_template(const Options& options, const Definition& definition);

/// Sets `chat.date` to today if it has no value and the template asks for the date.
ChatSettings read_chat_settings(Options& options, const ChatTemplate& source);
void warn_of_idle_variables(const Options& options, const Chat& chat);

}  // namespace trainer::data::tokenizing
