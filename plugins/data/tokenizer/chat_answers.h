// Finds the answers in the text that a template has made of a chat.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "chat_turns.h"
#include "jinja/text.h"

namespace trainer::data::tokenizing {

/// What a template writes around a plain answer.
struct AnswerBounds {
  /// What stands between a question and the first text that the model gives.
  std::string opening;
  /// The text of the markers that end an answer, or else all that follows it.
  std::string ending;
  bool ends_with_marker = false;
};

struct Answer {
  size_t turn = 0;
  size_t begin = 0;
  size_t end = 0;
  /// How the prompt for it goes on at `begin`, where the chat differs from that prompt.
  std::string unsaid;
};

class RenderedChat {
 public:
  /// Renders the chat up to a turn, and with `opens_answer` also the prompt for an answer. It may
  /// leave early turns out. Nothing if the template fails.
  using RenderBefore = std::function<std::optional<jinja::Text>(size_t turn, bool opens_answer)>;

  RenderedChat(const jinja::Text& text, const Turns& turns);

  /// The template's generation blocks.
  std::vector<Answer> tagged_answers() const;
  /// Each begins where the prompt for it would end, and ends with the token that ends an answer.
  /// `bounds.opening` holds after a question if `opens_as_usual`. Without `render`, only what fits
  /// the bounds exactly is added to an answer's own texts.
  std::vector<Answer> answers(const AnswerBounds& bounds, bool opens_as_usual,
                              const RenderBefore& render) const;

  bool shows_source(size_t source) const { return is_shown_[source]; }
  /// A turn's texts, with the template's own on each side of them.
  std::string_view around(size_t turn) const;

 private:
  /// Consecutive marks of one turn.
  struct Stretch {
    size_t turn;
    size_t begin;
    size_t end;
    size_t last_source;
  };

  bool is_answer(size_t turn) const { return turns_.turns[turn].role == "assistant"; }
  std::optional<std::string> tail_after(const Stretch& stretch,
                                        const std::optional<jinja::Text>& shorter) const;
  void open(Answer& answer, const Stretch* before, std::string opening) const;
  size_t end_of(const Stretch& stretch, size_t free_to, const AnswerBounds& bounds,
                const RenderBefore& render) const;

  const jinja::Text& text_;
  const Turns& turns_;
  std::vector<Stretch> stretches_;
  std::vector<bool> is_shown_;
};

}  // namespace trainer::data::tokenizing
