#include "jinja/syntax.h"

#include <algorithm>
#include <initializer_list>

#include "jinja/expression_parser.h"

namespace trainer::data::tokenizing::jinja {
namespace {

/// Each function for a tag begins after its keyword, and leaves the last "%}".
class StatementParser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Stops before the keyword of one of these tags; with none, at the end.
  Node statements_until(std::initializer_list<std::string_view> keywords) {
    const Nesting nesting(*this);
    Node sequence = node(Kind::sequence, "");
    while (keywords.size() > 0 || peek().kind != Lexeme::Kind::end) {
      if (peek().kind == Lexeme::Kind::data) {
        adopt(sequence, node(Kind::print, "", constant(Object::text(take().text))));
      } else if (accept("{{")) {
        adopt(sequence, node(Kind::print, "", expression()));
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(keywords, [this](auto keyword) { return is_next(keyword); })) {
          break;
        }
        adopt(sequence, statement());
        expect("%}");
      }
    }
    return sequence;
  }

 private:
  Node statement() {
    if (accept("if")) {
      return branches();
    }
    if (accept("for")) {
      return loop();
    }
    if (accept("set")) {
      return assignment();
    }
    if (accept("macro")) {
      return macro();
    }
    if (accept("generation")) {
      return generation();
    }
    if (accept("break")) {
      return node(Kind::leave_loop, "");
    }
    expect("continue");
    return node(Kind::next_item, "");
  }

  Node generation() {
    const auto mark = [](size_t source) {
      return node(Kind::print, "", constant(Object::text(Text("", {{0, 0, source}}))));
    };
    Node block = node(Kind::sequence, "", mark(Mark::generation_begins));
    adopt(block, node(Kind::print, "", node(Kind::capture, "", body_until("endgeneration"))));
    adopt(block, mark(Mark::generation_ends));
    return block;
  }

  Node body_until(std::string_view keyword) {
    expect("%}");
    Node body = statements_until({keyword});
    take();
    return body;
  }

  Node branches() {
    const Nesting nesting(*this);
    Node result = node(Kind::choice, "", disjunction());
    expect("%}");
    adopt(result, statements_until({"elif", "else", "endif"}));
    const std::string keyword = take().text;
    adopt(result, keyword == "elif"   ? branches()
                  : keyword == "else" ? body_until("endif")
                                      : node(Kind::sequence, ""));
    return result;
  }

  Node names() {
    Node all = node(Kind::list, "");
    const bool is_enclosed = accept("(");
    do {
      adopt(all, node(Kind::variable, take_name()));
    } while (accept(","));
    if (is_enclosed) {
      expect(")");
    }
    return all;
  }

  Node loop() {
    Node result = node(Kind::loop, "", names());
    expect("in");
    adopt(result, disjunction());
    adopt(result, accept("if") ? expression() : constant(Object::boolean(true)));
    expect("%}");
    adopt(result, statements_until({"else", "endfor"}));
    adopt(result, take().text == "else" ? body_until("endfor") : node(Kind::sequence, ""));
    return result;
  }

  Node assignment() {
    Node result = node(Kind::assignment, "");
    if (is_next(".", 1)) {
      result.kind = Kind::member_change;
      adopt(result, node(Kind::variable, take_name()));
      take();
      result.name = take_name();
    } else {
      adopt(result, names());
    }
    adopt(result, accept("=") ? expression() : node(Kind::capture, "", body_until("endset")));
    return result;
  }

  Node macro() {
    Node result = node(Kind::macro, take_name());
    expect("(");
    while (!accept(")")) {
      const std::string parameter = take_name();
      adopt(result, accept("=") ? expression() : Node());
      result.children.back().keyword = parameter;
      if (!is_next(")")) {
        expect(",");
      }
    }
    adopt(result, body_until("endmacro"));
    return result;
  }
};

}  // namespace

Node parse(std::string_view source) {
  return StatementParser(source).statements_until({});
}

}  // namespace trainer::data::tokenizing::jinja
