// Jinja's filters that go through a list.
#pragma once

#include <optional>

#include "jinja/builtins.h"

namespace trainer::data::tokenizing::jinja {

/// Nothing, if the filter is of another kind.
std::optional<Object> call_list_filter(const Call& call, Budget& budget);

}  // namespace trainer::data::tokenizing::jinja
