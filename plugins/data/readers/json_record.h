// Parses the JSON of one record.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include <trainer/api/error.h>

namespace trainer::data {

class JsonSyntaxError : public Refusal {
 public:
  JsonSyntaxError(const std::string& cause, size_t at) : Refusal(cause), offset(at) {}

  size_t offset;
};

/// Throws a Refusal with the cause alone.
nlohmann::ordered_json parse_record(std::string_view text);

}  // namespace trainer::data
