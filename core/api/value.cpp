#include <trainer/api/value.h>

#include <cmath>
#include <format>

#include <trainer/api/error.h>

namespace trainer {
namespace {

[[noreturn]] void throw_mismatch(const Value& value, std::string_view wanted) {
  throw Error(
      std::format("expected {}, found {}", wanted, value.empty() ? "no value" : value.to_toml()));
}

std::string real_to_toml(double number) {
  // The shortest text that reads back the same; "inf" and "nan" are TOML's spelling too.
  std::string text = std::format("{}", number);
  if (text.find_first_not_of("-0123456789") == std::string::npos) {
    text += ".0";
  }
  return text;
}

std::string string_to_toml(std::string_view text) {
  constexpr std::string_view special = "\"\\\n\r\t";
  constexpr std::string_view escaped = "\"\\nrt";
  std::string result = "\"";
  for (const char letter : text) {
    const unsigned code = static_cast<unsigned char>(letter);
    if (const size_t index = special.find(letter); index != std::string_view::npos) {
      result += {'\\', escaped[index]};
    } else if (code < 0x20 || code == 0x7f) {
      result += std::format("\\u{:04X}", code);
    } else {
      result += letter;
    }
  }
  return result + '"';
}

}  // namespace

bool Value::boolean() const {
  if (!holds<bool>()) {
    throw_mismatch(*this, "true or false");
  }
  return std::get<bool>(data_);
}

int64_t Value::integer() const {
  if (!holds<int64_t>()) {
    throw_mismatch(*this, "an integer");
  }
  return std::get<int64_t>(data_);
}

double Value::real() const {
  if (holds<int64_t>()) {
    return static_cast<double>(integer());
  }
  if (!holds<double>()) {
    throw_mismatch(*this, "a number");
  }
  return std::get<double>(data_);
}

const std::string& Value::string() const {
  if (!holds<std::string>()) {
    throw_mismatch(*this, "a string");
  }
  return std::get<std::string>(data_);
}

const Value::List& Value::list() const {
  if (!holds<List>()) {
    throw_mismatch(*this, "a list");
  }
  return std::get<List>(data_);
}

std::string Value::to_toml() const {
  if (empty()) {
    return "";
  }
  if (holds<bool>()) {
    return boolean() ? "true" : "false";
  }
  if (holds<int64_t>()) {
    return std::to_string(integer());
  }
  if (holds<double>()) {
    return real_to_toml(real());
  }
  if (holds<std::string>()) {
    return string_to_toml(string());
  }
  std::string items;
  for (const Value& item : list()) {
    items += (items.empty() ? "" : ", ") + item.to_toml();
  }
  return '[' + items + ']';
}

bool Value::operator==(const Value& other) const {
  // A stored NaN equals itself, so that state compares equal after a round trip.
  if (holds<double>() && other.holds<double>() && std::isnan(real())) {
    return std::isnan(other.real());
  }
  return data_ == other.data_;
}

}  // namespace trainer
