// Generates text from a file of prompts, many at a time.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "generation/generation.h"

namespace trainer {

/// A text to continue, or a chat to answer.
struct FilePrompt {
  /// "FILE:LINE"
  std::string place;
  std::string text;
  std::vector<Message> messages;
};

/// Each line is a JSON string, or an object whose `prompt` or `messages` is a string or a list of
/// messages. Throws a Refusal for the first that is not.
std::vector<FilePrompt> read_prompts(const std::string& path);

/// Calls `take(text, generated)` for each prompt, in their order. The text is as `generate` writes
/// it. Every prompt is checked before the first is computed.
void generate_many(const Assembly& assembly, const Sampling& sampling,
                   std::span<const FilePrompt> prompts,
                   const std::function<void(const std::string&, const GeneratedTokens&)>& take);

}  // namespace trainer
