#include "jinja/from_json.h"

#include <nlohmann/json.hpp>

namespace trainer::data::tokenizing::jinja {
namespace {

Object converted(const nlohmann::ordered_json& value, std::optional<size_t> source, int depth) {
  if (depth > Object::deepest) {
    throw Fault("it is given lists that nest too deeply");
  }
  if (value.is_string()) {
    const auto& bytes = value.get_ref<const std::string&>();
    return Object::text(source ? Text(bytes, {{0, bytes.size(), *source}}) : Text(bytes));
  }
  if (value.is_array()) {
    std::vector<Object> items;
    items.reserve(value.size());
    for (const auto& item : value) {
      items.push_back(converted(item, source, depth + 1));
    }
    return Object::list(std::move(items));
  }
  if (value.is_object()) {
    std::vector<std::pair<std::string, Object>> entries;
    entries.reserve(value.size());
    for (auto entry = value.begin(); entry != value.end(); ++entry) {
      entries.emplace_back(entry.key(), converted(*entry, source, depth + 1));
    }
    return Object::map(entries);
  }
  return value.is_boolean()           ? Object::boolean(value.get<bool>())
         : value.is_number_unsigned() ? Object::unsigned_integer(value.get<uint64_t>())
         : value.is_number_integer()  ? Object::integer(value.get<int64_t>())
         : value.is_number_float()    ? Object::floating(value.get<double>())
                                      : Object::none();
}

}  // namespace

Object object_of(const nlohmann::ordered_json& value, std::optional<size_t> source) {
  return converted(value, source, 0);
}

}  // namespace trainer::data::tokenizing::jinja
