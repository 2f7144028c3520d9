// Turns messages into tokens by a chat template. One that cannot be run is refused only on use.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "definition.h"
#include "jinja/render.h"

namespace trainer::data::tokenizing {

class Chat {
 public:
  Chat(ChatTemplate source, std::shared_ptr<const Encoding> encoding);

  /// The tokens of the messages, followed by those that open an answer.
  std::vector<TokenId> prompt(std::span<const Message> messages) const;
  Example conversation(std::span<const Message> messages) const;

  /// The token that ends an answer, if one token does.
  std::optional<TokenId> answer_end() const { return answer_end_; }

 private:
  struct Span {
    size_t begin;
    size_t end;
  };

  void learn_boundaries();
  jinja::Text render(std::span<const Message> messages, bool opens_answer) const;
  jinja::Text render_or_refuse(std::span<const Message> messages, bool opens_answer) const;
  std::string unusable(std::string_view cause) const;
  std::vector<Span> find_answers(const jinja::Text& text, std::span<const Message> messages) const;
  Span widened(std::string_view text, Span content, Span free) const;

  ChatTemplate source_;
  std::shared_ptr<const Encoding> encoding_;
  jinja::Variables variables_;
  jinja::Node root_;
  /// Why no chat can be made; empty if one can.
  std::string obstacle_;
  /// What stands between a question and the first text that the model gives.
  std::string answer_opening_;
  /// What ends an answer: the text of a marker, or else all that follows it.
  std::string answer_ending_;
  std::optional<TokenId> answer_end_;
  mutable std::atomic_flag has_left_out_;
  mutable std::atomic_flag has_warned_of_ending_;
};

}  // namespace trainer::data::tokenizing
