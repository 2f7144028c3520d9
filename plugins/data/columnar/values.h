// Turns a row of Arrow's arrays into the object that JSON Lines would have for it.
#pragma once

#include <cstdint>

#include <arrow/type_fwd.h>
#include <nlohmann/json_fwd.hpp>

namespace trainer::data {

/// `rows` has the columns as its fields. Throws a Refusal with the cause alone.
nlohmann::ordered_json record_at(const arrow::StructArray& rows, int64_t row);

}  // namespace trainer::data
