// Parses Jinja's expressions from a list of lexemes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace trainer::data::tokenizing::jinja {

class ExpressionParser {
 public:
  using Kind = Node::Kind;

  /// Counts one level of the parser's recursion while it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  explicit ExpressionParser(std::string_view source) : lexemes_(lex(source)) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& take();
  /// Whether the lexeme is this name or symbol.
  bool is_next(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string take_name();
  [[noreturn]] void fail() const;

  Node expression();
  /// An expression that ends before any `if`.
  Node disjunction();

  /// Throws a Fault if the tree gets too high to walk by recursion.
  static void adopt(Node& parent, Node child);
  template <class... Children>
  static Node node(Kind kind, std::string name, Children... children) {
    Node made{kind, std::move(name)};
    (adopt(made, std::move(children)), ...);
    return made;
  }
  static Node constant(Object value) { return {.value = std::move(value)}; }

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(size_t level);
  Node signed_operand();
  Node primary();
  Node number();
  Node with_postfixes(Node operand);
  Node with_filters(Node operand);
  Node subscript(Node operand);
  Node test(Node operand);
  Node with_arguments(Node callee);
  Node items_until(std::string_view closer, Node container);

  std::vector<Lexeme> lexemes_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace trainer::data::tokenizing::jinja
