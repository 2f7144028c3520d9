#include "generation/generation.h"

#include <algorithm>
#include <format>
#include <span>
#include <utility>

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/random.h>
#include <trainer/sdk/io/text.h>

#include "network/network.h"
#include "observe/events.h"
#include "observe/text.h"

namespace trainer {
namespace {

/// The latest tokens of a text, as many as the model can see.
class TextWindow {
 public:
  TextWindow(const Assembly& assembly, std::vector<int64_t> prompt)
      : assembly_(&assembly), tokens_(std::move(prompt)) {
    keep_latest(assembly.sequence_length());
  }

  void append(int64_t token) {
    tokens_.push_back(token);
    // Dropping a token invalidates the whole KV cache, so a quarter of them are dropped at once.
    if (const int64_t most = assembly_->sequence_length(); std::ssize(tokens_) > most) {
      keep_latest(most - (most / 4));
    }
  }

  /// Returns the logits on the host. Call it once for each state of the text.
  at::Tensor next_logits() {
    Network& network = assembly_->network();
    const std::span fresh = std::span(tokens_).subspan(cache_.tokens);
    const at::Tensor tokens = at::from_blob(fresh.data(), {1, std::ssize(fresh)}, at::kLong);
    const at::Tensor logits =
        network.predict_next(tokens.to(assembly_->backend().device()),
                             network.graph().allows_cache() ? &cache_ : nullptr);
    // Every worker must draw the same token, so all take the logits of one in the last stage.
    const World& world = assembly_->world();
    at::Tensor agreed = world.rank() == world.workers() - 1
                            ? logits.select(0, 0).cpu().contiguous()
                            : at::zeros({assembly_->vocab_size()}, at::kFloat);
    assembly_->mesh().hosts().sum(agreed);
    return agreed;
  }

 private:
  void keep_latest(int64_t count) {
    tokens_.erase(tokens_.begin(), tokens_.end() - std::min(count, std::ssize(tokens_)));
    cache_.tokens = 0;
  }

  const Assembly* assembly_;
  std::vector<int64_t> tokens_;
  KeyValueCache cache_;
};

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

void check_prompt(const std::vector<int64_t>& prompt, const Assembly& assembly, int64_t to_add) {
  if (prompt.empty()) {
    throw Refusal("the prompt holds no token; give a longer one");
  }
  if (const int64_t largest = std::ranges::max(prompt); largest >= assembly.vocab_size()) {
    throw Refusal(std::format("the prompt holds token {}, and the model's vocabulary has only {}",
                              largest, assembly.vocab_size()));
  }
  if (std::ssize(prompt) > assembly.sequence_length()) {
    log::warning(std::format(
        "the prompt has {} tokens, and the model sees only the last {}; shorten it, or raise "
        "--data.sequence_length as far as model.max_positions allows ({} would hold the whole "
        "text)",
        prompt.size(), assembly.sequence_length(), prompt.size() + static_cast<size_t>(to_add)));
  }
}

/// SentencePiece's tokenizers do, so that the first word is spelt like any other.
bool puts_space_before_text(const Tokenizer& tokenizer) {
  return tokenizer.decode(tokenizer.encode("a")).ends_with(" a");
}

}  // namespace

Generated generate(const Assembly& assembly, const Sampling& sampling,
                   const std::function<void(std::string_view)>& write) {
  const Tokenizer* tokenizer = assembly.data().tokenizer();
  if (tokenizer == nullptr) {
    throw Refusal(
        "this model was trained on tokens that stand for no text, so it cannot write any");
  }
  const std::vector<int64_t> prompt = encode_prompt(*tokenizer, sampling);
  check_prompt(prompt, assembly, sampling.tokens);
  TextWindow window(assembly, prompt);
  const std::vector<int64_t> ends =
      sampling.ignore_end ? std::vector<int64_t>() : tokenizer->end_tokens();
  // A model may have more ids than the tokenizer has texts for.
  const size_t choices = std::min(tokenizer->vocab_size(), assembly.vocab_size());
  const uint64_t key = random::derive(sampling.seed, "sample");

  std::string unwritten = sampling.chat ? "" : sampling.prompt;
  const bool drops_first_space = unwritten.empty() && puts_space_before_text(*tokenizer);
  Generated generated;
  Stopwatch clock;
  for (int64_t index = 0; index < sampling.tokens && !generated.has_ended; ++index) {
    const size_t whole = sdk::whole_characters(unwritten);
    write(printable(std::string_view(unwritten).substr(0, whole)));
    unwritten.erase(0, whole);

    const at::Tensor logits = window.next_logits();
    const int64_t id = sampling.sampler.choose({logits.const_data_ptr<float>(), choices},
                                               random::unit_interval(random::derive(key, index)));
    window.append(id);
    generated.ids.push_back(id);
    generated.has_ended = std::ranges::count(ends, id) > 0;
    const std::string piece = generated.has_ended ? "" : tokenizer->decode({&id, 1});
    unwritten += piece.substr(index == 0 && drops_first_space && piece.starts_with(' ') ? 1 : 0);
    (index == 0 ? generated.prompt_seconds : generated.later_seconds) += clock.lap();
  }
  write(printable(unwritten));
  const int64_t room = assembly.sequence_length() - std::ssize(prompt);
  generated.has_outgrown = room >= 0 && std::ssize(generated.ids) > room + 1;
  return generated;
}

}  // namespace trainer
