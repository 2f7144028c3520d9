// The cache and the sampler. tests/interop compares whole texts with those of `transformers`.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <ATen/ops/tensor.h>

#include <trainer/api/error.h>

#include "sampling/sampler.h"
#include "tensor_testing.h"
// After LibTorch's headers.
#include "messages.h"

namespace trainer::testing {
namespace {

std::vector<int64_t> chosen(const Sampler& sampler, const std::vector<float>& logits,
                            const std::vector<double>& draws) {
  return choose_tokens(sampler, at::tensor(logits).repeat({std::ssize(draws), 1}), draws);
}

/// The definition, by sorting.
std::vector<double> probabilities_of(const std::vector<float>& logits, const Sampler& sampler) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return logits[id]; });
  const size_t kept = sampler.top_k > 0 ? sampler.top_k : order.size();
  const float least = logits[order[std::min(kept, order.size()) - 1]];
  std::vector<double> shares(logits.size());
  const auto normalise = [&] {
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    std::ranges::for_each(shares, [&](double& share) { share /= total; });
  };
  std::ranges::transform(logits, shares.begin(), [&](float logit) {
    return logit >= least ? std::exp(logit / sampler.temperature) : 0;
  });
  normalise();
  double before = 0;
  for (const size_t id : order) {
    const bool is_cut = before > 0 && before >= sampler.top_p;
    before += shares[id];
    shares[id] = is_cut ? 0 : shares[id];
  }
  normalise();
  return shares;
}

}  // namespace

TEST_CASE("evenly spread draws give each token its share") {
  constexpr int draws = 2000;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    std::mt19937_64 dice(seed);
    std::vector<float> logits(1 + (dice() % (seed % 5 == 0 ? 700 : 40)));
    // Coarse, as in bf16, so that some tie.
    std::ranges::generate(logits, [&] { return (static_cast<float>(dice() % 24) / 4) - 50; });
    const Sampler sampler{.temperature = 0.5 + static_cast<double>(dice() % 3),
                          .top_k = static_cast<int64_t>(seed % 2 * (dice() % 45)),
                          .top_p = seed % 3 == 0 ? 1 : static_cast<double>(dice() % 11) * 0.0971};
    std::vector<double> counts(logits.size());
    std::vector<double> spread(draws);
    std::ranges::generate(spread, [draw = 0]() mutable { return (draw++ + 0.5) / draws; });
    for (const int64_t token : chosen(sampler, logits, spread)) {
      ++counts.at(token);
    }
    const std::vector<double> expected = probabilities_of(logits, sampler);
    for (size_t id = 0; id < logits.size(); ++id) {
      CHECK(std::abs(counts[id] - (expected[id] * draws)) <= (expected[id] > 0 ? 1.01 : 0));
    }
  }
}

TEST_CASE("the sampler at its limits") {
  const std::vector<float> logits{-300, 2, 7, 7, 6.5};
  for (const double draw : {0.0, std::nextafter(1.0, 0.0)}) {
    CHECK(chosen({.temperature = 0}, logits, {draw})[0] == 2);
    CHECK(chosen({.top_p = 0}, logits, {draw})[0] == 2);
    CHECK(logits.at(chosen({.temperature = 1e-310}, logits, {draw})[0]) == 7);
  }
  CHECK_THROWS_AS(chosen({}, {1, NAN}, {0.5}), Error);
}

TEST_CASE("with a cache, each token gets the logits of a pass over the whole text") {
  constexpr int64_t length = 150;
  for (const std::string form :
       {"arch = 'gpt2'", "arch = 'llama'\nkv_heads = 2\nqk_norm = true",
        "arch = 'llama'\nsliding_window = 9\nattention_sinks = true\nscore_softcap = 2\nrope_dim = "
        "2",
        "arch = 'llama'\nlayer_types = ['linear_attention', 'full_attention']"}) {
    DecoderRig rig("reference", "layers = 2\nwidth = 16\ninit_std = 0.3\n" + form, length);
    seed_tensors(0);
    const at::Tensor text = random_batch(2, length, 256).tokens;
    const at::Tensor expected = rig.start().network.predict(text);
    CHECK(relative_error(rig.network.predict_next(text, nullptr), expected.select(1, -1)) < 1e-5);

    // The first text outgrows the cache, and the second finds leftovers in it.
    KeyValueCache cache;
    for (const int64_t prompt : {1, 37}) {
      cache.tokens = 0;
      for (int64_t end = prompt; end <= length; end += end % 10 == 0 ? 3 : 1) {
        INFO(form, " up to ", end);
        const at::Tensor logits =
            rig.network.predict_next(text.slice(1, cache.tokens, end), &cache);
        REQUIRE(relative_error(logits, expected.select(1, end - 1)) < 2e-5);
      }
    }
    CHECK(cache.entries.size() == (form.find("linear") == std::string::npos ? 2 : 3));
  }
}

}  // namespace trainer::testing
