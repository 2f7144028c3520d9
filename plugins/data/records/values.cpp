#include "records/values.h"

#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::data {
namespace {

void remove_nulls(Record& value, std::string_view name, int depth) {
  if (constexpr int deepest = 64; depth > deepest) {
    throw Refusal(std::format("{} is nested more than {} deep", name, deepest));
  }
  bool has_nulls = false;
  for (Record& inner : value) {
    has_nulls = has_nulls || inner.is_null();
    if (inner.is_structured()) {
      remove_nulls(inner, name, depth + 1);
    }
  }
  if (has_nulls && value.is_object()) {
    Record::object_t kept;
    kept.reserve(value.size());
    for (auto& [key, inner] : value.get_ref<Record::object_t&>()) {
      if (!inner.is_null()) {
        kept.emplace_back(key, std::move(inner));
      }
    }
    value = std::move(kept);
  }
}

}  // namespace

bool has_value(const Record& object, std::string_view key) {
  return !sdk::member(object, key).is_null();
}

Record take_value(Record& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() ? Record() : std::exchange(*found, Record());
}

std::string as_string(Record value, std::string_view name) {
  if (!value.is_string()) {
    throw Refusal(value.is_null()
                      ? std::format("{} is missing", name)
                      : std::format("{} must be a string, not {}", name, value.type_name()));
  }
  return std::move(value.get_ref<std::string&>());
}

float as_weight(const Record& value, std::string_view name) {
  // Sums of larger weights would lose the smaller ones beside them.
  constexpr double heaviest = 1e6;
  if (value.is_null()) {
    return 1;
  }
  const Record plain =
      value.is_string() ? unpacked(sdk::lower_case(value.get_ref<const std::string&>())) : value;
  if (plain.is_boolean()) {
    return plain.get<bool>() ? 1 : 0;
  }
  if (plain.is_number() && plain.get<double>() >= 0 && plain.get<double>() <= heaviest) {
    return plain.get<float>();
  }
  throw Refusal(std::format("{} is {}; it must be true, false, or a number from 0 to a million",
                            name,
                            value.is_string()   ? in_quotes(value.get_ref<const std::string&>())
                            : value.is_number() ? value.dump()
                                                : std::format("an {}", value.type_name())));
}

Record without_nulls(Record value, std::string_view name) {
  if (value.is_structured()) {
    remove_nulls(value, name, 1);
  }
  return value;
}

Record unpacked(Record value) {
  if (!value.is_string()) {
    return value;
  }
  const auto& text = value.get_ref<const std::string&>();
  try {
    sdk::survey_json(text, "a string of the record");
  } catch (const Damage& damage) {
    throw Refusal(damage.what());
  }
  Record parsed = Record::parse(text, nullptr, /*allow_exceptions=*/false);
  return parsed.is_discarded() ? std::move(value) : std::move(parsed);
}

std::string in_quotes(std::string_view text) {
  constexpr size_t longest = 60;
  return Record(text.substr(0, longest)).dump(-1, ' ', false, Record::error_handler_t::ignore);
}

}  // namespace trainer::data
