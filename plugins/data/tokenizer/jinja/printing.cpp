#include "jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <format>

#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

bool is_printable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

void write_python_string(const Text& text, Text& output) {
  const auto holds = [&text](char byte) {
    return text.view().find(byte) != std::string_view::npos;
  };
  const char quote = holds('\'') && !holds('"') ? '"' : '\'';
  output += Text(std::string{quote});
  output += text.rewritten([quote](char32_t code, std::string_view bytes, std::string& out) {
    if (bytes[0] == quote || code == '\\') {
      out += {'\\', bytes[0]};
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (code == Character::stray || is_printable(code)) {
      out += bytes;
    } else {
      const size_t size = code < 0x100 ? 0 : code < 0x10000 ? 1 : 2;
      out += std::format("\\{}{:0{}x}", "xuU" [size], uint32_t { code }, 2 << size);
    }
  });
  output += Text(std::string{quote});
}

void write_python(const Object& object, Text& output) {
  const bool is_map = object.is(Object::Type::map);
  if (object.is(Object::Type::text)) {
    write_python_string(object.as_text(), output);
  } else if (is_map || object.is(Object::Type::list)) {
    const std::vector<Object> items = object.elements();
    output += Text(is_map ? "{" : object.is_tuple() ? "(" : "[");
    for (const Object& item : items) {
      output += Text(&item == items.data() ? "" : ", ");
      write_python(item, output);
      if (is_map) {
        output += Text(": ");
        write_python(object.at(item), output);
      }
    }
    output += Text(is_map ? "}" : !object.is_tuple() ? "]" : items.size() == 1 ? ",)" : ")");
  } else {
    output += object.is(Object::Type::undefined) ? Text("Undefined") : object.printed();
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Budget& budget, Text& output)
      : style_(style), budget_(budget), output_(output) {}

  void write(const Object& object, int depth) {
    if (object.is(Object::Type::text)) {
      write_string(object.as_text());
    } else if (object.is(Object::Type::map) || object.is(Object::Type::list)) {
      write_items(object, depth);
    } else if (object.is(Object::Type::none) || object.is(Object::Type::boolean)) {
      put(object.is(Object::Type::none) ? "null" : object.is_true() ? "true" : "false");
    } else if (object.is(Object::Type::floating) && !std::isfinite(object.as_float())) {
      const double value = object.as_float();
      put(std::isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
    } else if (object.is_number() || object.is(Object::Type::huge_integer)) {
      put(object.printed());
    } else {
      object.refuse("makes JSON of");
    }
  }

 private:
  void put(const Text& text) {
    budget_.spend(text.weight());
    output_ += text;
  }
  void put(const std::string& bytes) { put(Text(bytes)); }

  void start_line(int depth) {
    for (int level = 0; style_.indent && level <= depth; ++level) {
      put(level == 0 ? "\n" : *style_.indent);
    }
  }

  void write_items(const Object& object, int depth) {
    const bool is_map = object.is(Object::Type::map);
    std::vector<Object> items = object.elements();
    if (is_map && style_.sorts_keys) {
      std::ranges::sort(items, {}, [](const Object& key) { return key.as_text().view(); });
    }
    put(is_map ? "{" : "[");
    for (const Object& item : items) {
      start_line(depth + 1);
      write(item, depth + 1);
      if (is_map) {
        put(style_.after_key);
        write(object.at(item), depth + 1);
      }
      if (&item == &items.back()) {
        start_line(depth);
      } else {
        put(style_.after_item);
      }
    }
    put(is_map ? "}" : "]");
  }

  void write_string(const Text& text) {
    put("\"");
    put(text.rewritten([this](char32_t code, std::string_view bytes, std::string& out) {
      constexpr std::string_view escaped = "\"\\\b\f\n\r\t";
      if (const size_t index = escaped.find(bytes[0]); index != std::string_view::npos) {
        out += {'\\', "\"\\bfnrt"[index]};
      } else if (code == Character::stray ||
                 (code >= ' ' && (code < 0x7F || !style_.escapes_non_ascii))) {
        out += bytes;
      } else if (code < 0x10000) {
        out += std::format("\\u{:04x}", uint32_t{code});
      } else {
        out += std::format("\\u{:x}\\u{:x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
      }
    }));
    put("\"");
  }

  const JsonStyle& style_;
  Budget& budget_;
  Text& output_;
};

}  // namespace

std::string python_float(double value) {
  const double size = std::abs(value);
  const bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  const std::string text(
      digits.data(),
      std::to_chars(digits.data(), digits.data() + digits.size(), std::isnan(value) ? size : value,
                    is_fixed ? std::chars_format::fixed : std::chars_format::scientific)
          .ptr);
  return is_fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

Text python_literal(const Object& object) {
  Text output;
  write_python(object, output);
  return output;
}

Text json_text(const Object& object, const JsonStyle& style, Budget& budget) {
  Text output;
  JsonWriter(style, budget, output).write(object, 0);
  return output;
}

}  // namespace trainer::data::tokenizing::jinja
