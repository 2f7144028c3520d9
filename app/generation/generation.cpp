#include "generation/generation.h"

#include <algorithm>
#include <format>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "generation/context.h"

namespace trainer {

std::vector<int64_t> encode_prompt(const Tokenizer& tokenizer, const Sampling& sampling) {
  if (sampling.chat) {
    std::vector<Message> messages;
    if (sampling.system) {
      messages.push_back({"system", *sampling.system});
    }
    messages.push_back({"user", sampling.prompt});
    return tokenizer.encode_chat(messages);
  }
  if (!sampling.prompt.empty()) {
    return tokenizer.encode(sampling.prompt);
  }
  // The model needs one token to start from: the one that it has seen before each document.
  if (!tokenizer.files().empty()) {
    if (std::vector<int64_t> opening = tokenizer.encode(""); !opening.empty()) {
      return opening;
    }
    if (const std::vector<int64_t> ends = tokenizer.end_tokens(); !ends.empty()) {
      return {ends.front()};
    }
  }
  return tokenizer.encode("\n");
}

Generated generate(const Assembly& assembly, const Sampling& sampling, const TextSink& write,
                   std::optional<int64_t> trained_length) {
  Generator generator(assembly, sampling.sampler, sampling.seed, sampling.ignore_end);
  const std::vector<int64_t> prompt = encode_prompt(generator.tokenizer(), sampling);
  const int64_t length = std::ssize(prompt);
  const int64_t context = assembly.sequence_length();
  require_room_for_prompt(assembly, length);
  const int64_t window = warn_of_untrained_positions(length, trained_length)
                             ? context
                             : std::min(context, trained_length.value_or(context));
  Generated generated =
      generator.extend({.prompt = prompt,
                        .lead_in = sampling.chat ? "" : sampling.prompt,
                        .most_tokens = sampling.tokens.value_or(Sampling::usual_tokens),
                        .window = window},
                       write);
  write("\n");
  if (const int64_t seen = length + std::ssize(generated.ids) - 1; sampling.chat && seen > window) {
    log::warning(
        std::format("the chat outgrew {} tokens, so its beginning no longer fit in the model's "
                    "context; shorten it{}",
                    window, or_raise_length(assembly, seen)));
  }
  return generated;
}

}  // namespace trainer
