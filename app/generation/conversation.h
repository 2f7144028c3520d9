// A chat of several turns with a model.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "generation/generation.h"

namespace trainer {

class Conversation {
 public:
  /// Throws a Refusal if the model has no chat format. For `trained_length`, see context.h.
  Conversation(const Assembly& assembly, const Sampling& sampling,
               std::optional<int64_t> trained_length);

  /// Gives `write` the answer, and then a newline. The conversation keeps the answer as far as it
  /// got. After a Refusal, as when the context is full, it is as it was before the message.
  Generated answer(const std::string& message, const TextSink& write,
                   const std::function<bool()>& is_interrupted);

  /// Forgets all but the system message.
  void clear();

 private:
  const Assembly* assembly_;
  Sampling sampling_;
  /// This is emptied once its warning has been given.
  std::optional<int64_t> trained_length_;
  Generator generator_;
  std::vector<Message> messages_;
  /// The tokens of all answers so far.
  int64_t draws_ = 0;
};

}  // namespace trainer
