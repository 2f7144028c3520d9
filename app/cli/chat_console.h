// The user's side of `chat`: reading messages and commands, and Ctrl-C.
#pragma once

#include <functional>
#include <string>

#include "generation/conversation.h"

namespace trainer {

/// Prints the answer to a message. It is to stop once the second argument returns true.
using AnswerPrinter = std::function<Generated(const std::string&, const std::function<bool()>&)>;

/// Has each line of standard input answered, until that ends. A Refusal ends the chat, unless a
/// person at a terminal can mend its cause.
void hold_chat(Conversation& conversation, const AnswerPrinter& print_answer);

}  // namespace trainer
