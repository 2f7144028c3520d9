#include "generation/generator.h"

#include <algorithm>
#include <format>
#include <span>

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/error.h>
#include <trainer/api/random.h>
#include <trainer/sdk/io/text.h>
#include <trainer/sdk/system/stopwatch.h>

#include "network/network.h"
#include "observe/text.h"
#include "sampling/sampler.h"

namespace trainer {

const Tokenizer& tokenizer_for_text(const Assembly& assembly) {
  if (assembly.data().tokenizer() == nullptr) {
    throw Refusal(
        "this model was trained on token ids without a tokenizer, so it cannot generate text");
  }
  return *assembly.data().tokenizer();
}

bool puts_space_before_text(const Tokenizer& tokenizer) {
  return tokenizer.decode(tokenizer.encode("a")).ends_with(" a");
}

Generator::Generator(const Assembly& assembly, const Sampler& sampler, uint64_t seed,
                     bool ignore_end)
    : assembly_(&assembly),
      tokenizer_(&tokenizer_for_text(assembly)),
      sampler_(sampler),
      key_(random::derive(seed, "sample")) {
  if (!ignore_end) {
    end_tokens_ = tokenizer_->end_tokens();
  }
}

void Generator::begin_with(const std::vector<int64_t>& prompt) {
  if (prompt.empty()) {
    throw Refusal("the prompt holds no token; give a longer one");
  }
  if (const int64_t largest = std::ranges::max(prompt); largest >= assembly_->vocab_size()) {
    throw Refusal(std::format("the prompt holds token {}, and the model's vocabulary has only {}",
                              largest, assembly_->vocab_size()));
  }
  const int64_t shared = std::ranges::mismatch(prompt, tokens_).in1 - prompt.begin();
  // The last token is computed in any case, for its logits.
  tokens_ = prompt;
  keep_cached(std::min({cache_.tokens, shared, std::ssize(prompt) - 1}));
}

void Generator::keep_cached(int64_t shared) {
  cache_.tokens = assembly_->model().reusable_tokens(cache_.tokens, shared, std::ssize(tokens_));
}

void Generator::append(int64_t token, int64_t window) {
  tokens_.push_back(token);
  // Dropping a token invalidates the whole KV cache, so a quarter of them are dropped at once.
  if (std::ssize(tokens_) > window) {
    tokens_.erase(tokens_.begin(), tokens_.end() - (window - (window / 4)));
    cache_.tokens = 0;
  }
  keep_cached(cache_.tokens);
}

at::Tensor Generator::next_logits() {
  Network& network = assembly_->network();
  const std::span fresh = std::span(tokens_).subspan(cache_.tokens);
  const at::Tensor tokens = at::from_blob(fresh.data(), {1, std::ssize(fresh)}, at::kLong);
  const at::Tensor logits = network.predict_next(
      tokens.to(assembly_->backend().device()), network.graph().allows_cache() ? &cache_ : nullptr);
  // Every worker must draw the same token, so all take the logits of one in the last stage.
  const World& world = assembly_->world();
  at::Tensor agreed = world.rank() == world.workers() - 1
                          ? logits.select(0, 0).cpu().contiguous()
                          : at::zeros({assembly_->vocab_size()}, at::kFloat);
  assembly_->mesh().hosts().sum(agreed);
  return agreed;
}

Generated Generator::extend(const Request& request, const TextSink& write) {
  begin_with(request.prompt);
  Generated generated{.prompt_tokens = std::ssize(request.prompt), .cached_tokens = cache_.tokens};
  // A model may have more ids than the tokenizer has texts for.
  const int64_t choices = std::min(tokenizer_->vocab_size(), assembly_->vocab_size());
  std::string unwritten = request.lead_in;
  const bool drops_first_space = unwritten.empty() && puts_space_before_text(*tokenizer_);
  Stopwatch clock;
  for (int64_t index = 0; index < request.most_tokens && !generated.has_ended; ++index) {
    if (request.is_interrupted()) {
      generated.was_interrupted = true;
      break;
    }
    const size_t whole = sdk::whole_characters(unwritten);
    write(printable(std::string_view(unwritten).substr(0, whole)));
    unwritten.erase(0, whole);

    const at::Tensor logits = next_logits();
    const double draw = random::unit_interval(random::derive(key_, request.first_draw + index));
    const int64_t id =
        choose_tokens(sampler_, logits.slice(0, 0, choices).unsqueeze(0), {&draw, 1}).front();
    append(id, request.window);
    generated.ids.push_back(id);
    generated.has_ended = std::ranges::count(end_tokens_, id) > 0;
    std::string piece = generated.has_ended ? "" : tokenizer_->decode({&id, 1});
    piece.erase(0, index == 0 && drops_first_space && piece.starts_with(' ') ? 1 : 0);
    unwritten += piece;
    generated.bytes += piece;
    (index == 0 ? generated.prompt_seconds : generated.later_seconds) += clock.lap();
  }
  write(printable(unwritten));
  return generated;
}

}  // namespace trainer
