#include "chat_turns.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "chat_dialect.h"
#include "jinja/from_json.h"

namespace trainer::data::tokenizing {
namespace {

/// Converts each member of an object by `convert`, which also gets its key.
template <class Convert>
jinja::Object map_members(const nlohmann::ordered_json& object, const Convert& convert) {
  std::vector<std::pair<std::string, jinja::Object>> entries;
  entries.reserve(object.size());
  for (const auto& [key, value] : object.get_ref<const nlohmann::ordered_json::object_t&>()) {
    entries.emplace_back(key, convert(key, value));
  }
  return jinja::Object::map(entries);
}

/// Converts each item of a list by `convert`.
template <class Convert>
jinja::Object map_items(const nlohmann::ordered_json& list, const Convert& convert) {
  std::vector<jinja::Object> items;
  for (const nlohmann::ordered_json& item : list) {
    items.push_back(convert(item));
  }
  return jinja::Object::list(std::move(items));
}

}  // namespace

Turns::Turns(const nlohmann::ordered_json& messages) {
  using Json = nlohmann::ordered_json;
  using Kind = Source::Kind;
  const auto marked = [this](const Json& value, Kind kind) {
    sources.push_back({objects.size(), kind, &value});
    return jinja::object_of(value, sources.size() - 1);
  };
  const auto part_member = [&](const std::string& key, const Json& value) {
    return key == "text" ? marked(value, Kind::content) : jinja::object_of(value);
  };
  const auto function_member = [&](const std::string& key, const Json& value) {
    return key == "name"        ? marked(value, Kind::callee)
           : key == "arguments" ? marked(value, Kind::arguments)
                                : jinja::object_of(value);
  };
  const auto call_member = [&](const std::string& key, const Json& value) {
    return key == "function" ? map_members(value, function_member) : jinja::object_of(value);
  };
  const auto message_member = [&](const std::string& key, const Json& value) {
    if (key == "content" && value.is_array()) {
      return map_items(value, [&](const Json& part) { return map_members(part, part_member); });
    }
    if (key == "tool_calls") {
      return map_items(value, [&](const Json& call) { return map_members(call, call_member); });
    }
    return key == "content"                              ? marked(value, Kind::content)
           : std::ranges::count(reasoning_keys, key) > 0 ? marked(value, Kind::reasoning)
                                                         : jinja::object_of(value);
  };
  for (const Json& message : messages) {
    turns.push_back({message["role"].get<std::string>(), message.contains("tool_calls")});
    objects.push_back(map_members(message, message_member));
  }
}

}  // namespace trainer::data::tokenizing
