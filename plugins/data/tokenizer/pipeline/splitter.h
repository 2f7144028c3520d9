// The `Split` of tokenizer.json: a pattern, and what becomes of its matches.
#pragma once

#include <string_view>
#include <utility>

#include "pipeline/pattern.h"

namespace trainer::data::tokenizing {

class Splitter {
 public:
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };
  /// Throws a Refusal for a name that tokenizer.json does not have.
  static Behavior behavior_named(std::string_view name);

  /// With `is_inverted`, the gaps between the matches take their place.
  explicit Splitter(Pattern pattern, Behavior behavior = Behavior::isolated,
                    bool is_inverted = false)
      : pattern_(std::move(pattern)), behavior_(behavior), is_inverted_(is_inverted) {}

  /// Gives no empty piece. Each run of stray bytes is a piece.
  void split(std::string_view text, const PieceSink& take) const;

  enum class Cut {
    unsafe,
    between_pieces,
    within_piece,  ///< Each side gives its part of that piece.
  };
  Cut cut_at(Neighbours neighbours) const;
  /// Whether the text after a safe cut begins with a whole piece.
  bool begins_piece(std::string_view rest) const;

 private:
  Pattern pattern_;
  Behavior behavior_;
  bool is_inverted_;
};

}  // namespace trainer::data::tokenizing
