#include "loop/generation.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <span>
#include <vector>

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/error.h>
#include <trainer/api/random.h>

#include "loop/network.h"
#include "observe/text.h"

namespace trainer {
namespace {

/// `draw` is uniform in [0, 1).
int64_t choose(std::span<const float> logits, double temperature, double draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error("the model's logits are not finite, so it cannot generate");
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) {
    return likeliest - logits.begin();
  }
  std::vector<double> cumulative;
  cumulative.reserve(logits.size());
  double total = 0;
  for (const float logit : logits) {
    total += std::exp((logit - *likeliest) / temperature);
    cumulative.push_back(total);
  }
  const auto chosen = std::ranges::upper_bound(cumulative, draw * total) - cumulative.begin();
  return std::min(chosen, std::ssize(logits) - 1);
}

at::Tensor next_logits(const Assembly& assembly, std::span<int64_t> context) {
  const std::span window =
      context.last(std::min<size_t>(context.size(), assembly.sequence_length()));
  const at::Tensor tokens = at::from_blob(window.data(), {1, std::ssize(window)}, at::kLong);
  const at::Tensor logits = assembly.network().predict(tokens.to(assembly.backend().device()));
  // Every worker must draw the same token, so all take the logits of one in the last stage.
  const World& world = assembly.world();
  at::Tensor last = world.rank() == world.workers() - 1
                        ? logits.select(0, 0).select(0, -1).cpu().contiguous()
                        : at::zeros({assembly.vocab_size()}, at::kFloat);
  assembly.mesh().hosts().sum(last);
  return last;
}

}  // namespace

void generate(const Assembly& assembly, const Sampling& sampling,
              const std::function<void(std::string_view)>& write) {
  const Tokenizer* tokenizer = assembly.data().tokenizer();
  if (tokenizer == nullptr) {
    throw Refusal(
        "this model was trained on tokens that stand for no text, so it cannot write any");
  }
  // The model needs one token to go on from.
  std::vector<int64_t> context =
      tokenizer->encode(sampling.prompt.empty() ? "\n" : sampling.prompt);
  if (context.empty()) {
    throw Refusal("the prompt holds no token; give a longer one");
  }
  if (const int64_t largest = std::ranges::max(context); largest >= assembly.vocab_size()) {
    throw Refusal(std::format("the prompt holds token {}, and the model's vocabulary has only {}",
                              largest, assembly.vocab_size()));
  }
  // A model may have more ids than the tokenizer has texts for.
  const size_t choices = std::min(tokenizer->vocab_size(), assembly.vocab_size());
  const uint64_t key = random::derive(sampling.seed, "sample");

  std::string unwritten = sampling.prompt;
  for (int64_t index = 0; index < sampling.tokens; ++index) {
    const size_t whole = whole_characters(unwritten);
    write(printable(std::string_view(unwritten).substr(0, whole)));
    unwritten.erase(0, whole);

    const at::Tensor logits = next_logits(assembly, context);
    context.push_back(choose({logits.const_data_ptr<float>(), choices}, sampling.temperature,
                             random::unit_interval(random::derive(key, index))));
    unwritten += tokenizer->decode(std::span(context).last(1));
  }
  write(printable(unwritten));
}

}  // namespace trainer
