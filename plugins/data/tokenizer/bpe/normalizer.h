// The `normalizer` of tokenizer.json, which rewrites text before it is split.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "json_file.h"

namespace trainer::data::tokenizing {

/// How a stretch of text lies in its document.
enum class Lead {
  first,      ///< It begins the document.
  later,      ///< It follows an added token or another piece.
  continued,  ///< It is the rest of a stretch that was cut.
};

struct Neighbours {
  char32_t left;
  char32_t right;
};

class Normalizer {
 public:
  explicit Normalizer(const nlohmann::json& description);

  /// The result is `text` itself or lies in `storage`.
  std::string_view apply(std::string_view text, Lead lead, std::string& storage) const;

  /// What two characters become; nothing if that might depend on a cut between them.
  std::optional<Neighbours> across_cut(Neighbours neighbours) const;

  /// The character that it puts for a space, if any.
  std::optional<char32_t> space_mark() const;

 private:
  struct Step {
    enum class Kind { compose, prepend, replace } kind;
    std::string prefix;
    char32_t from = 0;
    char32_t to = 0;
  };

  std::vector<Step> steps_;
};

/// The character that `text` is, if it is one.
std::optional<char32_t> only_character(std::string_view text);

std::string with_replaced(std::string_view text, char32_t from, char32_t to);

}  // namespace trainer::data::tokenizing
