// Helpers for reading the JSON documents of an Orbax checkpoint.
#pragma once

#include <string_view>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/json.h>

#include "bytes.h"

namespace trainer::orbax {

using Json = nlohmann::json;
using sdk::member_or;

template <class Interpret>
auto read_json(std::string_view text, std::string_view where, Interpret interpret) {
  return sdk::interpret_json<Json>(text, where, interpret);
}

}  // namespace trainer::orbax
