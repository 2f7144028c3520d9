// Turns messages into tokens by a chat template. One that cannot be run is refused only on use.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "chat_answers.h"
#include "chat_dialect.h"
#include "chat_options.h"
#include "definition.h"
#include "jinja/render.h"

namespace trainer::data::tokenizing {

class Chat {
 public:
  Chat(ChatTemplate source, const ChatSettings& settings, std::shared_ptr<const Encoding> encoding);

  /// The tokens of the messages, followed by those that open an answer.
  std::vector<TokenId> prompt(std::span<const Message> messages) const;
  /// These two are as in TextTokenizer.
  std::vector<TokenId> prompt(Conversation chat, KeyNames& unused) const;
  Example conversation(Conversation chat, KeyNames& unused) const;

  /// The token that ends an answer, if one token does.
  std::optional<TokenId> answer_end() const { return answer_end_; }
  /// Whether the template has a variable, an attribute or a string of this name.
  bool mentions(std::string_view name) const { return names_.contains(name); }

 private:
  void collect_names(const jinja::Node& node);
  void learn_template();
  void learn_bounds();
  void learn_ending(std::vector<Message> sample);
  jinja::Text render(std::vector<jinja::Object> messages, jinja::Variables variables,
                     bool opens_answer) const;
  jinja::Text render_sample(std::span<const Message> messages, bool opens_answer) const;
  template <class Action>
  auto or_refuse(size_t messages, const Action& action) const;
  std::string unusable(std::string_view cause) const;

  void prepare(Conversation& chat, KeyNames& unused) const;
  jinja::Variables variables_for(const Conversation& chat) const;
  std::vector<Answer> find_answers(const RenderedChat& rendered, const Turns& turns,
                                   const Conversation& chat, jinja::Variables variables) const;
  void check_nothing_is_cut(const RenderedChat& rendered, const Turns& turns,
                            const Conversation& chat) const;
  void warn_of_left_out(const RenderedChat& rendered, const Turns& turns) const;

  ChatTemplate source_;
  std::shared_ptr<const Encoding> encoding_;
  bool is_basic_;
  jinja::Variables variables_;
  jinja::Node root_;
  std::set<std::string, std::less<>> names_;
  /// Why no chat can be made; empty if one can.
  std::string obstacle_;
  Dialect dialect_;
  AnswerBounds bounds_;
  bool has_generation_tags_ = false;
  /// It refuses a chat that has no system message.
  bool needs_system_ = false;
  std::optional<TokenId> answer_end_;
  mutable std::atomic_flag has_left_out_;
  mutable std::atomic_flag has_warned_of_ending_;
};

}  // namespace trainer::data::tokenizing
