// Makes a template's values from JSON.
#pragma once

#include <cstddef>
#include <optional>

#include <nlohmann/json_fwd.hpp>

#include "jinja/value.h"

namespace trainer::data::tokenizing::jinja {

/// What Python's `json.loads` gives. With a `source`, each string that is not a key is marked as
/// coming from it. Throws a Fault if the value nests too deeply.
Object object_of(const nlohmann::ordered_json& value, std::optional<size_t> source = {});

}  // namespace trainer::data::tokenizing::jinja
