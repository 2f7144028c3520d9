#include "jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <format>

namespace trainer::data::tokenizing::jinja {
namespace {

constexpr int deepest_nesting = 100;
constexpr int highest_tree = 200;

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > deepest_nesting) {
    throw Fault(std::format("line {} nests too deeply", parser.peek().line));
  }
}

void ExpressionParser::adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > highest_tree) {
    throw Fault("it nests too deeply");
  }
  parent.children.push_back(std::move(child));
}

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& taken = peek();
  ++position_;
  return taken;
}

bool ExpressionParser::is_next(std::string_view text, size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.kind == Lexeme::Kind::name || next.kind == Lexeme::Kind::symbol) &&
         next.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  const bool found = is_next(text);
  position_ += found ? 1 : 0;
  return found;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) {
    fail();
  }
}

std::string ExpressionParser::take_name() {
  if (peek().kind != Lexeme::Kind::name) {
    fail();
  }
  return take().text;
}

void ExpressionParser::fail() const {
  throw Fault(std::format("line {} is not understood at \"{:.40}\"", peek().line, peek().text));
}

Node ExpressionParser::expression() {
  const Nesting nesting(*this);
  Node result = disjunction();
  while (accept("if")) {
    Node condition = disjunction();
    Node otherwise = accept("else") ? expression() : Node();
    result = node(Kind::choice, "", std::move(condition), std::move(result), std::move(otherwise));
  }
  return result;
}

Node ExpressionParser::disjunction() {
  Node result = conjunction();
  while (accept("or")) {
    result = node(Kind::either, "", std::move(result), conjunction());
  }
  return result;
}

Node ExpressionParser::conjunction() {
  Node result = negation();
  while (accept("and")) {
    result = node(Kind::both, "", std::move(result), negation());
  }
  return result;
}

Node ExpressionParser::negation() {
  if (!accept("not")) {
    return comparison();
  }
  const Nesting nesting(*this);
  return node(Kind::negation, "", negation());
}

Node ExpressionParser::comparison() {
  static constexpr std::array signs{"==", "!=", "<", "<=", ">", ">=", "in"};
  Node chain = node(Kind::comparisons, "", arithmetic(0));
  while (std::ranges::any_of(signs, [this](auto sign) { return is_next(sign); }) ||
         (is_next("not") && is_next("in", 1))) {
    std::string sign = accept("not") ? "not " : "";
    sign += take().text;
    adopt(chain, arithmetic(0));
    chain.children.back().keyword = sign;
  }
  return chain.children.size() == 1 ? std::move(chain.children[0]) : std::move(chain);
}

Node ExpressionParser::arithmetic(size_t level) {
  static const std::array<std::vector<std::string_view>, 3> levels{
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}}};
  if (level == levels.size()) {
    return with_filters(signed_operand());
  }
  Node result = arithmetic(level + 1);
  while (std::ranges::any_of(levels[level], [&](auto sign) { return is_next(sign); })) {
    const std::string sign = take().text;
    result = node(Kind::operation, sign, std::move(result), arithmetic(level + 1));
  }
  return result;
}

Node ExpressionParser::signed_operand() {
  if (!is_next("-") && !is_next("+")) {
    return with_postfixes(primary());
  }
  const Nesting nesting(*this);
  const std::string sign = take().text;
  return node(Kind::operation, sign, constant(Object::integer(0)), signed_operand());
}

Node ExpressionParser::primary() {
  if (peek().kind == Lexeme::Kind::string) {
    std::string text;
    while (peek().kind == Lexeme::Kind::string) {
      text += take().text;
    }
    return constant(Object::text(text));
  }
  if (peek().kind == Lexeme::Kind::number) {
    return number();
  }
  if (accept("[")) {
    return items_until("]", node(Kind::list, ""));
  }
  if (accept("{")) {
    return items_until("}", node(Kind::map, ""));
  }
  if (accept("(")) {
    if (accept(")")) {
      return node(Kind::tuple, "");
    }
    Node first = expression();
    if (accept(")")) {
      return first;
    }
    expect(",");
    return items_until(")", node(Kind::tuple, "", std::move(first)));
  }
  const std::string name = take_name();
  if (name == "true" || name == "True" || name == "false" || name == "False") {
    return constant(Object::boolean(name == "true" || name == "True"));
  }
  if (name == "none" || name == "None") {
    return constant(Object::none());
  }
  return is_next("(") ? with_arguments(node(Kind::call, name)) : node(Kind::variable, name);
}

Node ExpressionParser::number() {
  const auto read = [this](auto value) {
    const std::string& digits = peek().text;
    const char* const end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    if (stop != end || error != std::errc()) {
      fail();
    }
    take();
    return value;
  };
  return constant(peek().text.find_first_of(".eE") == std::string::npos
                      ? Object::integer(read(int64_t{0}))
                      : Object::floating(read(0.0)));
}

Node ExpressionParser::items_until(std::string_view closer, Node container) {
  const bool takes_keywords =
      container.kind != Kind::list && container.kind != Kind::tuple && container.kind != Kind::map;
  while (!accept(closer)) {
    std::string keyword;
    if (takes_keywords && is_next("=", 1)) {
      keyword = take_name();
      take();
    } else if (takes_keywords && accept("**")) {
      keyword = "**";
    }
    adopt(container, expression());
    container.children.back().keyword = keyword;
    if (container.kind == Kind::map) {
      expect(":");
      adopt(container, expression());
    }
    if (!is_next(closer)) {
      expect(",");
    }
  }
  return container;
}

Node ExpressionParser::with_arguments(Node callee) {
  if (accept("(")) {
    return items_until(")", std::move(callee));
  }
  return callee;
}

Node ExpressionParser::with_postfixes(Node operand) {
  while (is_next(".") || is_next("[")) {
    if (take().text == "[") {
      operand = subscript(std::move(operand));
      continue;
    }
    if (peek().kind == Lexeme::Kind::number) {
      operand = node(Kind::item, "", std::move(operand), number());
      continue;
    }
    const std::string name = take_name();
    operand = is_next("(") ? with_arguments(node(Kind::method, name, std::move(operand)))
                           : node(Kind::attribute, name, std::move(operand));
  }
  return operand;
}

Node ExpressionParser::subscript(Node operand) {
  const auto bound = [this] {
    return is_next(":") || is_next("]") ? constant(Object::none()) : expression();
  };
  Node result = node(Kind::item, "", std::move(operand), bound());
  if (accept(":")) {
    result.kind = Kind::slice;
    adopt(result, bound());
    adopt(result, accept(":") ? bound() : constant(Object::none()));
  }
  expect("]");
  return result;
}

Node ExpressionParser::with_filters(Node operand) {
  while (is_next("|") || is_next("is")) {
    if (take().text == "is") {
      operand = test(std::move(operand));
    } else {
      operand = with_arguments(node(Kind::filter, take_name(), std::move(operand)));
    }
  }
  return operand;
}

Node ExpressionParser::test(Node operand) {
  const bool is_negated = accept("not");
  Node result = node(Kind::test, take_name(), std::move(operand));
  const bool has_bare_argument = (peek().kind != Lexeme::Kind::symbol || is_next("[")) &&
                                 !is_next("else") && !is_next("or") && !is_next("and");
  if (has_bare_argument) {
    adopt(result, with_postfixes(primary()));
  } else {
    result = with_arguments(std::move(result));
  }
  if (is_negated) {
    return node(Kind::negation, "", std::move(result));
  }
  return result;
}

}  // namespace trainer::data::tokenizing::jinja
