#include "jinja/string_methods.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

/// `characters` is none for white space.
Object stripped(const Text& text, const Object& characters, std::string_view side, Budget& budget) {
  const auto is_unwanted = [&](char32_t code) {
    if (characters.is(Object::Type::none)) {
      return is_python_space(code);
    }
    budget.spend(characters.weight());
    return code != Character::stray &&
           characters.as_text().view().find(utf8_of(code)) != std::string_view::npos;
  };
  std::string_view rest = text.view();
  rest = side == "rstrip" ? rest : without_leading(rest, is_unwanted);
  rest = side == "lstrip" ? rest : without_trailing(rest, is_unwanted);
  return Object::text(text.piece(rest));
}

/// Splits at most `limit` times, unless that is negative. `separator` is none for white space.
std::vector<Object> split_text(const Text& text, const Object& separator, int64_t limit,
                               Budget& budget) {
  const bool is_by_space = separator.is(Object::Type::none);
  const std::string_view sought = is_by_space ? "" : separator.as_text().view();
  if (!is_by_space && sought.empty()) {
    throw Fault("it splits at an empty string");
  }
  std::vector<Object> pieces;
  for (std::string_view rest = text.view();;) {
    rest = is_by_space ? without_leading(rest, is_python_space) : rest;
    if (is_by_space && rest.empty()) {
      return pieces;
    }
    const auto is_in_word = [](char32_t code) { return !is_python_space(code); };
    const size_t end = std::ssize(pieces) == limit ? std::string_view::npos
                       : is_by_space ? rest.size() - without_leading(rest, is_in_word).size()
                                     : find_in(rest, sought);
    pieces.push_back(Object::text(text.piece(rest.substr(0, end))));
    budget.spend(8 + pieces.back().weight());
    if (end == std::string_view::npos) {
      return pieces;
    }
    rest.remove_prefix(end + sought.size());
  }
}

bool has_case(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

/// A letter that folds to several, such as ß, becomes their capitals: all, or only the first.
void append_capital(char32_t code, bool is_title, std::string& out) {
  const auto letter = static_cast<utf8proc_int32_t>(code);
  std::array<utf8proc_int32_t, 4> parts{};
  auto count =
      utf8proc_decompose_char(letter, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || utf8proc_category(letter) == UTF8PROC_CATEGORY_LU) {
    parts[0] = letter;
    count = 1;
  }
  out += utf8_of(is_title ? utf8proc_totitle(parts[0]) : utf8proc_toupper(parts[0]));
  for (const utf8proc_int32_t part : std::span(parts).subspan(1, count - 1)) {
    out += utf8_of(is_title ? part : utf8proc_toupper(part));
  }
}

/// `is_capital` gets the character before each, or 0 for the first. The others become small.
template <class Predicate>
Text recased(const Text& text, bool is_title, const Predicate& is_capital) {
  char32_t previous = 0;
  return text.rewritten([&](char32_t code, std::string_view bytes, std::string& out) {
    if (code == Character::stray) {
      out += bytes;
    } else if (is_capital(previous)) {
      append_capital(code, is_title, out);
    } else if (code == U'Σ') {
      const std::string_view rest(bytes.end(), text.view().end());
      out +=
          has_case(previous) && (rest.empty() || !has_case(first_character(rest).code)) ? "ς" : "σ";
    } else {
      append_lowercase(code, out);
    }
    previous = code;
  });
}

bool is_case_change(const Call& call) {
  return call.is("upper", 1) || call.is("lower", 1) || call.is("title", 1) ||
         call.is("capitalize", 1);
}

}  // namespace

Text lowercased(const Text& text) {
  return recased(text, false, [](char32_t) { return false; });
}

Object joined_texts(const std::vector<Object>& pieces, const Text& separator, Budget& budget) {
  Text result;
  for (const Object& piece : pieces) {
    budget.spend(separator.weight() + piece.weight());
    if (&piece != pieces.data()) {
      result += separator;
    }
    result += piece.printed();
  }
  return Object::text(std::move(result));
}

Object call_string_method(const Text& text, const Call& call, Budget& budget) {
  const std::vector<Object>& given = call.arguments;
  if (call.is("strip", 1, 2) || call.is("lstrip", 1, 2) || call.is("rstrip", 1, 2)) {
    return stripped(text, given.size() > 1 ? given[1] : Object::none(), call.name, budget);
  }
  if (call.is("startswith", 2) || call.is("endswith", 2)) {
    const std::vector<Object> ends =
        given[1].is_tuple() ? given[1].elements() : std::vector{given[1]};
    return Object::boolean(std::ranges::any_of(ends, [&](const Object& end) {
      return call.name == "endswith" ? text.view().ends_with(end.as_text().view())
                                     : text.view().starts_with(end.as_text().view());
    }));
  }
  if (call.name == "split") {
    const auto bound = call.bind({{"sep", Object::none()}, {"maxsplit", Object::integer(-1)}});
    return Object::list(split_text(text, bound[0], bound[1].number(), budget));
  }
  if (call.is("replace", 3, 4) && given[1].is(Object::Type::text)) {
    const int64_t limit = given.size() == 4 ? given[3].number() : -1;
    return joined_texts(split_text(text, given[1], limit, budget), given[2].as_text(), budget);
  }
  if (call.is("join", 2)) {
    return joined_texts(given[1].elements(), text, budget);
  }
  if (!is_case_change(call)) {
    call.refuse();
  }
  budget.spend(4 * text.weight());
  return Object::text(recased(text, call.name != "upper", [&call](char32_t previous) {
    return call.name == "upper" || (call.name == "title" && !has_case(previous)) ||
           (call.name == "capitalize" && previous == 0);
  }));
}

Object call_string_filter(const Text& text, const Call& call, Budget& budget) {
  if (call.name == "trim") {
    return stripped(text, call.bind({{"chars", Object::none()}})[0], call.name, budget);
  }
  if (call.is("title", 1)) {
    // The filter begins words at fewer places than the method.
    budget.spend(4 * text.weight());
    return Object::text(recased(text, false, [](char32_t previous) {
      return previous == 0 || is_python_space(previous) ||
             std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos;
    }));
  }
  if (call.name != "replace" && !is_case_change(call)) {
    call.refuse();
  }
  return call_string_method(text, call, budget);
}

}  // namespace trainer::data::tokenizing::jinja
