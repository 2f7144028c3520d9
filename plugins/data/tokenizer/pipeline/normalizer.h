// The `normalizer` of tokenizer.json, which rewrites text before it is split.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "json_file.h"
#include "pipeline/character_map.h"
#include "pipeline/pattern.h"
#include "unicode.h"

namespace trainer::data::tokenizing {

/// How a stretch of text lies in its document.
enum class Lead {
  first,      ///< It begins the document.
  later,      ///< It follows an added token, another piece, or something that was removed.
  continued,  ///< It is the rest of a stretch that was cut.
};

class Normalizer {
 public:
  explicit Normalizer(const nlohmann::json& description);

  /// The result is `text` itself or lies in `storage`. `lead` becomes that of the result.
  std::string_view apply(std::string_view text, Lead& lead, std::string& storage) const;

  /// All that two characters may become; nothing if that might depend on a cut between them.
  std::vector<Neighbours> across_cut(Neighbours neighbours) const;

  /// The character that it puts for a space, if any.
  std::optional<char32_t> space_mark() const;

 private:
  struct Step {
    enum class Kind {
      normal_form,
      each_character,  ///< By `rewrite`.
      character_map,
      prepend,
      strip_left,
      strip_right,
      replace_character,  ///< `from` by `content`, which is one character too.
      replace_matches,
    } kind;
    NormalForm form{};
    void (*rewrite)(char32_t code, std::string& out) = nullptr;
    std::optional<CharacterMap> map;
    std::string content;
    char32_t from = 0;
    std::optional<Pattern> pattern;

    std::string apply(std::string_view text, Lead& lead, size_t limit) const;
    std::vector<Neighbours> across_cut(Neighbours neighbours) const;
  };

  void add_step(const nlohmann::json& step);
  void add_replacement(const nlohmann::json& step);

  std::vector<Step> steps_;
};

std::string with_replaced(std::string_view text, char32_t from, char32_t to);

}  // namespace trainer::data::tokenizing
