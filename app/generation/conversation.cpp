#include "generation/conversation.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/text.h>

#include "generation/context.h"

namespace trainer {
namespace {

/// A model may write any bytes. As in `tokenizers`, a character that breaks off becomes one U+FFFD,
/// and so does each other byte that is not UTF-8.
std::string with_valid_characters(std::string_view bytes) {
  const auto begins_a_character = [&bytes](size_t length) {
    return length <= bytes.size() &&
           sdk::first_character(std::string(bytes.substr(0, length)) + "\x80\x80").length > length;
  };
  std::string text;
  while (!bytes.empty()) {
    size_t length = sdk::first_character(bytes).length;
    text += length > 0 ? bytes.substr(0, length) : "\uFFFD";
    if (length == 0) {
      for (length = 1; begins_a_character(length + 1);) {
        ++length;
      }
    }
    bytes.remove_prefix(length);
  }
  return text;
}

}  // namespace

Conversation::Conversation(const Assembly& assembly, const Sampling& sampling,
                           std::optional<int64_t> trained_length)
    : assembly_(&assembly),
      sampling_(sampling),
      trained_length_(trained_length),
      generator_(assembly, sampling.sampler, sampling.seed, sampling.ignore_end) {
  clear();
  // A chat format that cannot work is refused before the user has typed anything.
  std::vector<Message> trial = messages_;
  trial.push_back({"user", "Hello"});
  generator_.tokenizer().encode_chat(trial);
}

void Conversation::clear() {
  messages_.clear();
  if (sampling_.system) {
    messages_.push_back({"system", *sampling_.system});
  }
  draws_ = 0;
}

Generated Conversation::answer(const std::string& message, const TextSink& write,
                               const std::function<bool()>& is_interrupted) {
  // A template may rewrite earlier turns, as those that drop reasoning do, so all are encoded anew.
  std::vector<Message> messages = messages_;
  messages.push_back({"user", message});
  const std::vector<int64_t> prompt = generator_.tokenizer().encode_chat(messages);
  const int64_t context = assembly_->sequence_length();
  const int64_t room = context - std::ssize(prompt);
  if (room <= 0) {
    const bool is_first = messages_.empty() || messages_.back().role == "system";
    throw Refusal(std::format(
        "the context is full: with this message the chat has {} tokens, and the model sees at "
        "most {}, its answer included; {}{}",
        prompt.size(), context, is_first ? "shorten the message" : "start afresh with /clear",
        or_raise_length(*assembly_, std::ssize(prompt) + 1)));
  }
  Generated generated =
      generator_.extend({.prompt = prompt,
                         .most_tokens = std::min(room, sampling_.tokens.value_or(room)),
                         .window = context,
                         .first_draw = draws_,
                         .is_interrupted = is_interrupted},
                        write);
  write("\n");
  const int64_t added = std::ssize(generated.ids);
  if (warn_of_untrained_positions(std::ssize(prompt) + added - 1, trained_length_)) {
    trained_length_.reset();
  }
  if (added == room && !generated.has_ended) {
    log::warning(std::format(
        "the context is full at {} tokens, so the answer breaks off; start afresh with /clear{}",
        context, or_raise_length(*assembly_, context + 1)));
  }
  messages.push_back({"assistant", with_valid_characters(generated.bytes)});
  messages_ = std::move(messages);
  draws_ += added;
  return generated;
}

}  // namespace trainer
