// Splits a Jinja template into lexemes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainer::data::tokenizing::jinja {

struct Lexeme {
  enum class Kind {
    data,    ///< What lies between the tags.
    symbol,  ///< An operator, or what opens or closes a tag.
    name,
    number,
    string,  ///< Without its quotes and escapes.
    end,
  };

  Kind kind = Kind::end;
  std::string text;
  int line = 0;
};

/// Treats white space as `transformers` has Jinja do: with trim_blocks and lstrip_blocks.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace trainer::data::tokenizing::jinja
