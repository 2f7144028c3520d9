// Gives one setting to the option that it names.
#pragma once

#include <string>
#include <string_view>

#include <trainer/api/options.h>

#include "config/settings.h"

namespace trainer {

/// An option "table.NAME" stands for any key of that table. Returns the one that would stand for
/// this key, or an empty string.
std::string open_option_for(std::string_view key);
/// Declares a key that such an option stands for, with the type of its value.
void declare_if_open(Options& options, const std::string& key, const Value& value);

/// Reads the setting as the option's type asks, and makes its paths absolute. Throws a Refusal if
/// the value is not valid.
void assign(Options& options, std::string_view name, const Setting& setting);

}  // namespace trainer
