// The `pre_tokenizer` of tokenizer.json. Each stage splits the pieces of the one before.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "pipeline/model.h"
#include "pipeline/normalizer.h"
#include "pipeline/splitter.h"

namespace trainer::data::tokenizing {

class PreTokenizer {
 public:
  explicit PreTokenizer(const nlohmann::json& description);

  struct Sinks {
    PieceSink whole;
    /// For the rest of a piece that was cut.
    PieceSink rest;
  };
  void split(std::string_view text, Lead lead, const Sinks& sinks) const {
    split_from(0, text, lead, sinks);
  }

  /// Whether a cut between these normalized characters is sure to change no token.
  bool allows_cut(Neighbours neighbours, const Model& model) const;

  bool is_byte_level() const { return byte_level_; }
  /// The character that it puts for a space, if any.
  std::optional<char32_t> space_mark() const;

 private:
  struct Stage {
    enum class Kind {
      mark_spaces,     ///< Puts `mark` for each space.
      lead_each,       ///< Puts `mark` before each piece that lacks it.
      lead_first,      ///< The same for the document's first piece alone.
      split_at_marks,  ///< Begins a piece at each `mark`.
      split_digits,    ///< Makes a piece of each.
      split_numbers,   ///< Makes a piece of each run of digits.
      split_by_pattern,
      spell,  ///< Puts the character of a byte-level vocabulary for each byte.
      unspell,
    } kind;
    char32_t mark = ' ';
    std::optional<Splitter> splitter;
  };

  void add_step(const nlohmann::json& step);
  void add_splitter(Splitter splitter);
  void add_metaspace(const nlohmann::json& step);
  void split_from(size_t index, std::string_view text, Lead lead, const Sinks& sinks) const;

  std::vector<Stage> stages_;
  bool byte_level_ = false;
};

}  // namespace trainer::data::tokenizing
