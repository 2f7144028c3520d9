// The options `data.chat`, with which a user states a chat format.
#pragma once

#include <string>

#include <trainer/api/options.h>

#include "definition.h"

namespace trainer::data::tokenizing {

void declare_chat_options(Options& options);

/// Empty if the table `chat` states no format.
std::string stated_chat_template(const Options& options, const Definition& definition);

}  // namespace trainer::data::tokenizing
