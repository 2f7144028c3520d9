// Gives one setting to the option that it names.
#pragma once

#include <string_view>

#include <trainer/api/options.h>

#include "config/settings.h"

namespace trainer {

/// Reads the setting as the option's type asks, and makes its paths absolute. Throws a Refusal if
/// the value is not valid.
void assign(Options& options, std::string_view name, const Setting& setting);

}  // namespace trainer
