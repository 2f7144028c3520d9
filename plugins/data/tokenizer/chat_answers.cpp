#include "chat_answers.h"

#include <algorithm>
#include <utility>

namespace trainer::data::tokenizing {
namespace {

size_t common_length(std::string_view first, std::string_view second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

}  // namespace

RenderedChat::RenderedChat(const jinja::Text& text, const Turns& turns)
    : text_(text), turns_(turns), is_shown_(turns.sources.size()) {
  for (const jinja::Mark& mark : text.marks()) {
    if (mark.source >= turns.sources.size()) {
      continue;
    }
    const Turns::Source& source = turns.sources[mark.source];
    // Some templates name the function again before its result.
    if (source.kind == Turns::Source::Kind::callee && is_shown_[mark.source]) {
      continue;
    }
    is_shown_[mark.source] = true;
    // Gemma writes a call's content after its result, and mostly there is none.
    if (mark.begin == mark.end && !stretches_.empty() && stretches_.back().turn > source.turn) {
      continue;
    }
    if (stretches_.empty() || stretches_.back().turn != source.turn) {
      stretches_.push_back({source.turn, mark.begin, mark.end, mark.source});
    }
    stretches_.back().end = mark.end;
    stretches_.back().last_source = mark.source;
  }
}

std::string_view RenderedChat::around(size_t turn) const {
  const auto first = std::ranges::find(stretches_, turn, &Stretch::turn);
  if (first == stretches_.end()) {
    return {};
  }
  const auto past =
      std::ranges::find(stretches_.rbegin(), stretches_.rend(), turn, &Stretch::turn).base();
  const size_t begin = first == stretches_.begin() ? 0 : (first - 1)->end;
  const size_t end = past == stretches_.end() ? text_.view().size() : past->begin;
  return text_.view().substr(begin, end - begin);
}

std::vector<Answer> RenderedChat::tagged_answers() const {
  std::vector<Answer> found;
  std::optional<size_t> latest;
  Answer block;
  bool has_turn = false;
  int depth = 0;
  for (const jinja::Mark& mark : text_.marks()) {
    if (mark.source == jinja::Mark::generation_begins) {
      if (depth++ == 0) {
        block.begin = mark.begin;
        has_turn = false;
      }
    } else if (mark.source != jinja::Mark::generation_ends) {
      const Turns::Source& source = turns_.sources[mark.source];
      latest = source.turn;
      if (depth > 0 && is_answer(source.turn)) {
        block.turn = source.turn;
        has_turn = true;
      }
    } else if (std::exchange(depth, std::max(depth - 1, 0)) == 1) {
      // A block with no text of a message belongs to the answer that is under way, or to the next.
      if (!has_turn) {
        for (block.turn = latest.value_or(0);
             block.turn + 1 < turns_.turns.size() && !is_answer(block.turn);) {
          ++block.turn;
        }
      }
      block.end = mark.end;
      if (block.end > block.begin) {
        found.push_back(block);
      }
    }
  }
  return found;
}

/// What follows the stretch in a shorter chat.
std::optional<std::string> RenderedChat::tail_after(
    const Stretch& stretch, const std::optional<jinja::Text>& shorter) const {
  if (!shorter) {
    return std::nullopt;
  }
  const bool is_callee = turns_.sources[stretch.last_source].kind == Turns::Source::Kind::callee;
  std::optional<size_t> end;
  for (const jinja::Mark& mark : shorter->marks()) {
    if (mark.source == stretch.last_source && !(is_callee && end)) {
      end = mark.end;
    }
  }
  return end ? std::optional<std::string>(shorter->view().substr(*end)) : std::nullopt;
}

/// `opening` is what follows `before` in the prompt. As in TRL, the answer begins where the chat
/// parts from that prompt, which may be within the answer's own text.
void RenderedChat::open(Answer& answer, const Stretch* before, std::string opening) const {
  const size_t common = common_length(opening, text_.view().substr(before->end));
  answer.begin = before->end + common;
  answer.unsaid = std::move(opening.erase(0, common));
}

size_t RenderedChat::end_of(const Stretch& stretch, size_t free_to, const AnswerBounds& bounds,
                            const RenderBefore& render) const {
  const std::string_view after = text_.view().substr(stretch.end, free_to - stretch.end);
  // A call may hold an ending of plain text, such as a line break.
  if (bounds.ends_with_marker || !turns_.turns[stretch.turn].has_calls) {
    if (const size_t at = jinja::find_in(after, bounds.ending); at != std::string_view::npos) {
      return stretch.end + at + bounds.ending.size();
    }
  }
  const std::optional<std::string> tail =
      render ? tail_after(stretch, render(stretch.turn + 1, false)) : std::nullopt;
  return stretch.end + (tail ? common_length(*tail, after) : 0);
}

std::vector<Answer> RenderedChat::answers(const AnswerBounds& bounds, bool opens_as_usual,
                                          const RenderBefore& render) const {
  std::vector<Answer> found;
  size_t free_from = 0;
  for (size_t index = 0; index < stretches_.size(); ++index) {
    const Stretch& stretch = stretches_[index];
    if (!is_answer(stretch.turn)) {
      free_from = stretch.end;
      continue;
    }
    const Stretch* before = index > 0 ? &stretches_[index - 1] : nullptr;
    const bool follows = render && before != nullptr && before->turn < stretch.turn;
    std::string opening = bounds.opening;
    if (follows && !(opens_as_usual && turns_.turns[before->turn].role == "user")) {
      opening = tail_after(*before, render(stretch.turn, true)).value_or("");
    }
    Answer answer{.turn = stretch.turn, .begin = stretch.begin};
    const size_t from = follows ? before->end : free_from;
    const size_t at = jinja::find_in(text_.view().substr(from, stretch.begin - from), opening);
    if (!opening.empty() && at != std::string_view::npos) {
      answer.begin = from + at + opening.size();
    } else if (!opening.empty() && follows) {
      open(answer, before, std::move(opening));
    }
    const size_t free_to =
        index + 1 < stretches_.size() ? stretches_[index + 1].begin : text_.view().size();
    answer.end = end_of(stretch, free_to, bounds, render);
    answer.begin = std::clamp(answer.begin, std::min(free_from, answer.end), answer.end);
    free_from = answer.end;
    found.push_back(std::move(answer));
  }
  return found;
}

}  // namespace trainer::data::tokenizing
