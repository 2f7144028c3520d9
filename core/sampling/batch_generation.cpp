// In each round, a worker makes one forward pass: over some new prompts of one length, or over the
// newest token of each sequence under way. So workers that share weights stay in step.
#include "sampling/batch_generation.h"

#include <algorithm>
#include <format>
#include <functional>
#include <set>
#include <tuple>
#include <utility>

#include <ATen/ops/tensor.h>

#include <trainer/api/random.h>

#include "mesh/agree.h"
#include "network/network.h"
#include "sampling/cached_sequences.h"
#include "sampling/sampler.h"

namespace trainer {
namespace {

class BatchGenerator {
 public:
  BatchGenerator(const Assembly& assembly, std::span<const GenerationRequest> requests,
                 const BatchGeneration& how)
      : assembly_(assembly),
        mesh_(assembly.mesh()),
        graph_(assembly.network().graph()),
        requests_(requests),
        how_(how),
        draws_(mesh_.index(Axis::pipeline) + 1 == mesh_.size(Axis::pipeline) &&
               mesh_.index(Axis::tensor) == 0 && mesh_.index(Axis::context) == 0),
        texts_(requests.size()),
        waiting_([this](size_t one, size_t other) {
          return texts_[one].size() != texts_[other].size()
                     ? texts_[one].size() > texts_[other].size()
                     : std::tie(texts_[one], one) < std::tie(texts_[other], other);
        }) {
    const size_t shares = mesh_.data_parallel_size();
    const size_t share = mesh_.data_parallel_rank();
    for (size_t index = requests.size() * share / shares;
         index < requests.size() * (share + 1) / shares; ++index) {
      texts_[index] = requests[index].prompt;
      if (requests[index].most_tokens > 0) {
        waiting_.insert(index);
      }
    }
  }

  std::vector<GeneratedTokens> run() {
    while (take_round()) {
    }
    return gather_results();
  }

 private:
  /// Returns whether any worker had work.
  bool take_round() {
    std::erase_if(under_way_, [](const CachedSequences& some) { return some.members.empty(); });
    int64_t room = how_.batch_size;
    for (const CachedSequences& some : under_way_) {
      room -= std::ssize(some.members);
    }
    // Joining copies the KV cache, so new prompts wait until half of the places are free.
    is_admitting_ = !waiting_.empty() && room > 0 &&
                    (under_way_.empty() || (graph_.allows_uneven_cache() &&
                                            (is_admitting_ || 2 * room >= how_.batch_size)));
    if (is_admitting_ || !under_way_.empty()) {
      const at::Tensor logits = is_admitting_ ? compute_prompts(room) : compute_newest_tokens();
      CachedSequences& computed = under_way_.back();
      std::vector<int64_t> tokens =
          draws_ ? draw(logits, computed.members) : std::vector<int64_t>(computed.members.size());
      agree_on(tokens);
      append(tokens, computed);
      return true;
    }
    if (mesh_.shape().in_step() > 1) {
      KeyValueCache unused;
      predict({0}, 1, unused);
    }
    std::vector<int64_t> none;
    return agree_on(none);
  }

  at::Tensor on_device(const std::vector<int64_t>& numbers) const {
    return at::tensor(at::IntArrayRef(numbers)).to(assembly_.backend().device());
  }

  at::Tensor predict(const std::vector<int64_t>& tokens, int64_t rows, KeyValueCache& cache) const {
    return assembly_.network().predict_next(on_device(tokens).view({rows, -1}),
                                            graph_.allows_cache() ? &cache : nullptr);
  }

  at::Tensor compute_prompts(int64_t room) {
    constexpr size_t most_tokens = 4096;
    CachedSequences& fresh = under_way_.emplace_back();
    const size_t length = texts_[*waiting_.begin()].size();
    std::vector<int64_t> tokens;
    std::vector<int64_t> row_of_member;
    for (; room > 0 && !waiting_.empty(); --room) {
      const std::vector<int64_t>& text = texts_[*waiting_.begin()];
      if (fresh.members.empty() || text != texts_[fresh.members.back()]) {
        if (text.size() != length || tokens.size() >= most_tokens) {
          break;
        }
        tokens.insert(tokens.end(), text.begin(), text.end());
      }
      row_of_member.push_back(static_cast<int64_t>(tokens.size() / length) - 1);
      fresh.members.push_back(waiting_.extract(waiting_.begin()).value());
    }
    const at::Tensor logits = predict(tokens, row_of_member.back() + 1, fresh.cache);
    const at::Tensor rows = on_device(row_of_member);
    for (at::Tensor& entry : fresh.cache.entries) {
      entry = entry.index_select(0, rows);
    }
    return draws_ ? logits.index_select(0, rows) : logits;
  }

  at::Tensor compute_newest_tokens() {
    if (under_way_.size() > 1) {
      under_way_ = {CachedSequences::joined(under_way_)};
    }
    auto& [cache, members] = under_way_.front();
    std::vector<int64_t> tokens;
    std::vector<int64_t> lengths;
    for (const size_t member : members) {
      tokens.push_back(texts_[member].back());
      lengths.push_back(std::ssize(texts_[member]) - 1);
    }
    cache.tokens = std::ranges::max(lengths);
    cache.lengths = std::ranges::min(lengths) < cache.tokens ? on_device(lengths) : at::Tensor();
    return predict(tokens, std::ssize(tokens), cache);
  }

  int64_t new_tokens_of(size_t member) const {
    return std::ssize(texts_[member]) - std::ssize(requests_[member].prompt);
  }

  std::vector<int64_t> draw(const at::Tensor& logits, std::span<const size_t> members) const {
    std::vector<double> draws(members.size());
    std::ranges::transform(members, draws.begin(), [&](size_t member) {
      return random::unit_interval(random::derive(requests_[member].key, new_tokens_of(member)));
    });
    // A model may have more ids than the tokenizer has texts for.
    const Tokenizer* tokenizer = assembly_.data().tokenizer();
    const int64_t choices = tokenizer != nullptr ? tokenizer->vocab_size() : logits.size(1);
    return choose_tokens(how_.sampler, logits.cpu().slice(1, 0, choices), draws);
  }

  /// Gives the tokens that one worker has drawn to the others with its share of the requests.
  /// Returns whether any share had some.
  bool agree_on(std::vector<int64_t>& tokens) const {
    if (mesh_.world().workers() == 1) {
      return !tokens.empty();
    }
    std::vector<double> all(1 + (mesh_.data_parallel_size() * how_.batch_size));
    const auto mine = all.begin() + 1 + (mesh_.data_parallel_rank() * how_.batch_size);
    all.front() = static_cast<double>(tokens.size());
    std::ranges::copy(tokens, mine);
    sum_numbers(mesh_.hosts(), all);
    std::copy_n(mine, tokens.size(), tokens.begin());
    return all.front() > 0;
  }

  bool is_end(int64_t token) const { return std::ranges::count(how_.end_tokens, token) > 0; }

  void append(std::span<const int64_t> tokens, CachedSequences& sequences) {
    for (size_t place = tokens.size(); place-- > 0;) {
      const size_t member = sequences.members[place];
      const int64_t cached = std::ssize(texts_[member]);
      texts_[member].push_back(tokens[place]);
      if (is_end(tokens[place]) || new_tokens_of(member) == requests_[member].most_tokens ||
          cached >= assembly_.sequence_length()) {
        sequences.remove(place);
      } else if (!graph_.allows_cache() ||
                 assembly_.model().reusable_tokens(cached, cached, cached + 1) < cached) {
        sequences.remove(place);
        waiting_.insert(member);
      }
    }
  }

  std::vector<GeneratedTokens> gather_results() const {
    std::vector<double> lengths(requests_.size());
    for (size_t index = 0; index < requests_.size(); ++index) {
      lengths[index] = draws_ && !texts_[index].empty() ? new_tokens_of(index) : 0;
    }
    sum_numbers(mesh_.hosts(), lengths);
    std::vector<double> tokens;
    for (size_t index = 0; index < requests_.size(); ++index) {
      tokens.resize(tokens.size() + static_cast<size_t>(lengths[index]));
      if (draws_ && !texts_[index].empty()) {
        std::copy_n(texts_[index].rbegin(), new_tokens_of(index), tokens.rbegin());
      }
    }
    sum_numbers(mesh_.hosts(), tokens);
    std::vector<GeneratedTokens> results;
    for (auto next = tokens.begin(); const double length : lengths) {
      const auto first = std::exchange(next, next + static_cast<int64_t>(length));
      results.push_back({{first, next}, first != next && is_end(static_cast<int64_t>(next[-1]))});
    }
    return results;
  }

  const Assembly& assembly_;
  const Mesh& mesh_;
  const ModelGraph& graph_;
  std::span<const GenerationRequest> requests_;
  const BatchGeneration& how_;
  /// Of the workers with one share of the requests, only one draws the tokens.
  bool draws_;
  /// Each request's prompt and new tokens. It is empty outside this worker's share.
  std::vector<std::vector<int64_t>> texts_;
  /// The longest text comes first, and equal ones are neighbours.
  std::set<size_t, std::function<bool(size_t, size_t)>> waiting_;
  std::vector<CachedSequences> under_way_;
  bool is_admitting_ = false;
};

}  // namespace

std::vector<GeneratedTokens> generate_batch(const Assembly& assembly,
                                            std::span<const GenerationRequest> requests,
                                            const BatchGeneration& how) {
  for (const GenerationRequest& request : requests) {
    if (request.prompt.empty() || std::ssize(request.prompt) > assembly.sequence_length() ||
        std::ranges::max(request.prompt) >= assembly.vocab_size()) {
      throw Error(std::format("a prompt must have 1 to {} tokens, all in the model's vocabulary",
                              assembly.sequence_length()));
    }
  }
  return BatchGenerator(assembly, requests, how).run();
}

}  // namespace trainer
