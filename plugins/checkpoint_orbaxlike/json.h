// Helpers for reading the JSON documents of an Orbax checkpoint.
#pragma once

#include <string_view>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/json.h>

#include "bytes.h"

namespace trainer::orbax {

using Json = nlohmann::json;

template <class Interpret>
auto read_json(std::string_view text, std::string_view where, Interpret interpret) {
  return sdk::interpret_json<Json>(text, where, interpret);
}

/// A field that is absent or null gives `fallback`.
template <class T>
T field_or(const Json& object, const char* name, const T& fallback) {
  const auto field = object.find(name);
  return field == object.end() || field->is_null() ? fallback : field->template get<T>();
}

}  // namespace trainer::orbax
