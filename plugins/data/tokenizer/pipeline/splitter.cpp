#include "pipeline/splitter.h"

#include <algorithm>
#include <array>
#include <format>

#include <trainer/api/error.h>

namespace trainer::data::tokenizing {

Splitter::Behavior Splitter::behavior_named(std::string_view name) {
  constexpr std::array<std::string_view, 5> names{"Isolated", "Removed", "MergedWithPrevious",
                                                  "MergedWithNext", "Contiguous"};
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw Refusal(std::format("the pre-tokenizer has the unknown behavior {:.40}", name));
  }
  return static_cast<Behavior>(found - names.begin());
}

void Splitter::split(std::string_view text, const PieceSink& take) const {
  if (behavior_ == Behavior::isolated) {
    pattern_.split(text, take);
    return;
  }
  std::string_view piece = text.substr(0, 0);
  const auto flush = [&] {
    if (!piece.empty()) {
      take(piece);
    }
  };
  Pattern::Part previous = Pattern::Part::strays;
  pattern_.scan(text, [&](std::string_view part, Pattern::Part what) {
    const bool is_valid = what != Pattern::Part::strays;
    const bool is_delimiter = is_valid && (what == Pattern::Part::match) != is_inverted_;
    const Behavior joining = what == previous ? Behavior::contiguous
                             : is_delimiter   ? Behavior::merged_with_previous
                                              : Behavior::merged_with_next;
    if (is_valid && previous != Pattern::Part::strays && behavior_ == joining) {
      piece = {piece.data(), piece.size() + part.size()};
    } else {
      flush();
      piece = is_delimiter && behavior_ == Behavior::removed ? part.substr(0, 0) : part;
    }
    previous = what;
  });
  flush();
}

Splitter::Cut Splitter::cut_at(Neighbours neighbours) const {
  const auto [left, right] = neighbours;
  if (!pattern_.may_hold(left) && !pattern_.may_hold(right)) {
    return Cut::within_piece;
  }
  const bool joins_nothing = behavior_ == Behavior::isolated || behavior_ == Behavior::removed;
  const Behavior joining_left =
      is_inverted_ ? Behavior::merged_with_next : Behavior::merged_with_previous;
  const bool begins_match = !pattern_.may_hold(left) && pattern_.is_class();
  return (begins_match && behavior_ != joining_left) ||
                 (joins_nothing && pattern_.separates(left, right))
             ? Cut::between_pieces
             : Cut::unsafe;
}

bool Splitter::begins_piece(std::string_view rest) const {
  return pattern_.may_hold(first_character(rest).code);
}

}  // namespace trainer::data::tokenizing
