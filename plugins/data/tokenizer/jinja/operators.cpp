#include "jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <iterator>

#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

/// Small enough that no sum or product of two overflows.
int64_t small_number(const Object& object) {
  constexpr int64_t largest = int64_t{1} << 31;
  return std::clamp(object.number(), -largest, largest);
}

int64_t calculate_integers(std::string_view sign, int64_t left, int64_t right) {
  if (sign == "%" || sign == "//") {
    // Python rounds down.
    const bool is_rounded_up = left % right != 0 && (left < 0) != (right < 0);
    return sign == "%" ? left % right + (is_rounded_up ? right : 0)
                       : left / right - (is_rounded_up ? 1 : 0);
  }
  int64_t result = 0;
  if (sign == "+"   ? __builtin_add_overflow(left, right, &result)
      : sign == "-" ? __builtin_sub_overflow(left, right, &result)
                    : __builtin_mul_overflow(left, right, &result)) {
    throw Fault("it computes too large an integer");
  }
  return result;
}

Object calculate(std::string_view sign, const Object& left, const Object& right) {
  const double first = left.as_float();
  const double second = right.as_float();
  if (second == 0 && (sign == "%" || sign.starts_with('/'))) {
    throw Fault("it divides by zero");
  }
  if (left.is_integer() && right.is_integer() && sign != "/") {
    if (left.number() == INT64_MIN) {
      left.refuse("computes with too large");
    }
    return Object::integer(calculate_integers(sign, left.number(), right.number()));
  }
  if (sign == "%" || sign == "//") {
    double remainder = std::fmod(first, second);
    remainder += remainder != 0 && (remainder < 0) != (second < 0) ? second : 0;
    return Object::floating(sign == "%" ? remainder : std::round((first - remainder) / second));
  }
  return Object::floating(sign == "+"   ? first + second
                          : sign == "-" ? first - second
                          : sign == "*" ? first * second
                                        : first / second);
}

std::partial_ordering order_of(const Object& left, const Object& right) {
  if (left.is_integer() && right.is_integer()) {
    return left.number() <=> right.number();
  }
  if (left.is_number()) {
    return left.as_float() <=> right.as_float();
  }
  return left.as_text().view() <=> right.as_text().view();
}

bool is_ordered(std::string_view sign, const Object& left, const Object& right) {
  const auto order = order_of(left, right);
  return order == 0 ? sign.ends_with('=') : sign.starts_with('<') ? order < 0 : order > 0;
}

Text as_html(const Object& text) {
  if (text.is_markup()) {
    return text.as_text();
  }
  return text.as_text().rewritten([](char32_t code, std::string_view bytes, std::string& out) {
    out += code == '&'    ? "&amp;"
           : code == '<'  ? "&lt;"
           : code == '>'  ? "&gt;"
           : code == '"'  ? "&#34;"
           : code == '\'' ? "&#39;"
                          : bytes;
  });
}

Object joined_lists(const Object& left, const Object& right) {
  std::vector<Object> items = left.elements();
  std::ranges::copy(right.elements(), std::back_inserter(items));
  return left.is_tuple() ? Object::tuple(std::move(items)) : Object::list(std::move(items));
}

/// The bytes of the characters from `start` to `stop`.
std::string_view characters_of(std::string_view text, int64_t start, int64_t stop) {
  const auto after = [](std::string_view rest, int64_t count) {
    return without_leading(rest, [&count](char32_t) { return count-- > 0; });
  };
  text = after(text, start);
  return text.substr(0, text.size() - after(text, stop - start).size());
}

}  // namespace

Object operate(std::string_view sign, const Object& left, const Object& right, Budget& budget) {
  if (sign == "==" || sign == "!=") {
    budget.spend(std::min(left.weight(), right.weight()));
    return Object::boolean((left == right) == (sign == "=="));
  }
  if (sign.ends_with("in")) {
    budget.spend(left.weight() + (right.is(Object::Type::map) ? 0 : right.weight()));
    return Object::boolean(right.contains(left) == (sign == "in"));
  }
  if (sign == "+" && left.is(Object::Type::list) && right.is(Object::Type::list)) {
    budget.spend(2 * (left.length() + right.length()));
    return joined_lists(left, right);
  }
  budget.spend(left.weight() + right.weight());
  if (sign.starts_with('<') || sign.starts_with('>')) {
    return Object::boolean(is_ordered(sign, left, right));
  }
  if (sign == "+" && (left.is_markup() || right.is_markup())) {
    Text sum = as_html(left);
    sum += as_html(right);
    return Object::markup(std::move(sum));
  }
  if (sign == "~" || (sign == "+" && left.is(Object::Type::text))) {
    Text sum = left.printed();
    sum += sign == "~" ? right.printed() : right.as_text();
    return Object::text(std::move(sum));
  }
  if (sign == "*" && left.is(Object::Type::text)) {
    Text repeated;
    for (int64_t count = right.number(); count > 0; --count) {
      budget.spend(left.weight());
      repeated += left.as_text();
    }
    return Object::text(std::move(repeated));
  }
  return calculate(sign, left, right);
}

Object slice_of(const Object& object, const Object& start, const Object& stop, const Object& step) {
  const int64_t stride = step.is(Object::Type::none) ? 1 : small_number(step);
  const bool is_text = object.is(Object::Type::text);
  const bool can_slice = is_text ? stride == 1 : object.is(Object::Type::list) && stride != 0;
  if (!can_slice) {
    object.refuse("takes this slice of");
  }
  const int64_t length = object.length();
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Object& given, bool is_high_by_default) {
    if (given.is(Object::Type::none)) {
      return lowest + (is_high_by_default ? length : 0);
    }
    const int64_t index = small_number(given);
    return std::clamp(index < 0 ? index + length : index, lowest, lowest + length);
  };
  const int64_t first = bound(start, stride < 0);
  const int64_t end = bound(stop, stride > 0);
  if (is_text) {
    const Text& text = object.as_text();
    return Object::text(text.piece(characters_of(text.view(), first, end)));
  }
  std::vector<Object> items;
  for (int64_t index = first; stride > 0 ? index < end : index > end; index += stride) {
    items.push_back(object.at(Object::integer(index)));
  }
  return Object::list(std::move(items));
}

}  // namespace trainer::data::tokenizing::jinja
