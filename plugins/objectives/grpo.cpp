#include "grpo.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <nlohmann/json.hpp>

#include <trainer/api/log.h>
#include <trainer/api/random.h>
#include <trainer/sdk/io/json.h>

namespace trainer::objectives {
namespace {

using Sample = Grpo::Sample;

struct Spread {
  explicit Spread(std::span<const Sample> samples) {
    const auto count = static_cast<double>(samples.size());
    // Counting from the first makes the mean of equal rewards exact.
    for (const Sample& sample : samples) {
      mean += (sample.reward - samples.front().reward) / count;
    }
    mean += samples.front().reward;
    for (const Sample& sample : samples) {
      deviation += std::pow(sample.reward - mean, 2) / (count - 1);
    }
    deviation = std::sqrt(deviation);
  }

  double mean = 0;
  double deviation = 0;
};

std::vector<TokenSequence> sequences_with(std::span<const DataRecord> records,
                                          std::span<const Sample> samples) {
  std::vector<TokenSequence> all;
  for (size_t index = 0; index < samples.size(); ++index) {
    const DataRecord& record = records[index / (samples.size() / records.size())];
    all.push_back(
        TokenSequence::of(record.sequences.front().tokens, samples[index].completion.tokens));
  }
  return all;
}

/// The elements of a table of log-probabilities that belong to one sample's completion.
std::span<float> completion_in(const at::Tensor& table, size_t row, const TokenSequence& sequence,
                               const Sample& sample) {
  return std::span(table.mutable_data_ptr<float>() + (row * table.size(1)), sequence.inputs())
      .last(sample.completion.tokens.size());
}

}  // namespace

void Grpo::declare_options(Options& options) {
  using enum OptionType;
  Rewards::declare_options(options);
  options.declare("group_size", integer, "The number of completions sampled for each prompt")
      .by_default(8)
      .at_least(2)
      .at_most(4096)
      .on_resume(OnResume::guarded);
  options.declare("max_new_tokens", integer, "The maximum number of tokens in a completion")
      .by_default(512)
      .at_least(1)
      .at_most(1 << 24);
  options
      .declare("temperature", real,
               "The sampling temperature, which also applies to the log-probabilities")
      .by_default(1.0)
      .at_least(0.01);
  options.declare("top_k", integer, "Sample from the k most likely tokens; 0 for all")
      .by_default(0)
      .at_least(0);
  options
      .declare("top_p", real,
               "Nucleus sampling: sample from the most likely tokens with this total probability")
      .by_default(1.0)
      .above(0)
      .at_most(1);
  options
      .declare("sampling_batch_size", integer,
               "The sequences that a worker generates at a time, each with its own KV cache")
      .by_default(32)
      .at_least(1)
      .at_most(1 << 16)
      .on_resume(OnResume::harmless)
      .affects_rounding()
      .solves(RunProblem::cache_memory, "lower objective.sampling_batch_size");
  options
      .declare("beta", real,
               "The weight of the KL divergence from the reference; 0 needs no reference")
      .by_default(0.0)
      .at_least(0)
      .on_resume(OnResume::guarded);
  declare_reference(options);
  options
      .declare("num_iterations", integer, "The number of training steps on each batch of samples")
      .by_default(1)
      .at_least(1)
      .at_most(1024)
      .on_resume(OnResume::fixed);
  options
      .declare("epsilon", real,
               "The lower clipping range: the probability ratio is clipped at 1 - epsilon")
      .by_default(0.2)
      .above(0)
      .below(1);
  options
      .declare("epsilon_high", real,
               "The upper clipping range: the probability ratio is clipped at 1 + epsilon_high")
      .by_default_from("objective.epsilon")
      .above(0);
  options
      .declare("loss_type", choice,
               "How the loss is normalized: dapo and bnpo by the batch's tokens, grpo by each "
               "completion's, and dr_grpo by the maximum possible number")
      .words({"dapo", "bnpo", "grpo", "dr_grpo"})
      .by_default("dapo");
  options
      .declare("scale_rewards", choice,
               "Divide the advantages by the standard deviation of the group's rewards, of the "
               "batch's, or not at all")
      .words({"group", "batch", "none"})
      .by_default("group");
  options
      .declare("mask_truncated_completions", boolean, "Leave truncated completions out of the loss")
      .by_default(false);
  declare_dropout_switch(options, false);
}

Grpo::Grpo(Options& options)
    : options_(options),
      rewards_(options),
      group_size_(options.integer("group_size")),
      iterations_(options.integer("num_iterations")),
      beta_(options.real("beta")),
      temperature_(options.real("temperature")) {
  if (iterations_ == 1) {
    for (const char* name : {"epsilon", "epsilon_high"}) {
      options.warn_of_no_effect(name, "unless objective.num_iterations is above 1");
    }
  }
  if (beta_ == 0) {
    options.warn_of_no_effect(reference_key, "while objective.beta is 0");
  }
  options.resolve("epsilon_high", options.value("epsilon"));
}

ObjectiveNeeds Grpo::needs() const {
  return {.records = rewards_.needs_answers() ? RecordKind::questions : RecordKind::prompts,
          .repeats = iterations_,
          .new_tokens = options_.integer("max_new_tokens"),
          .sampling_batch_size = options_.integer("sampling_batch_size"),
          .disables_dropout = options_.boolean("disable_dropout"),
          .reference_option = beta_ > 0 ? reference_key : "",
          .headline = "reward"};
}

std::vector<Sample> Grpo::sample(std::span<const DataRecord> records, Preparation& host) {
  if (host.tokenizer() == nullptr) {
    throw ObjectiveFailure("a reward needs text, and this data has no tokenizer");
  }
  const uint64_t key =
      random::derive(host.seed(), host.trains() ? "samples" : "validation samples");
  const int64_t most = options_.integer("max_new_tokens");
  std::vector<GenerationRequest> requests;
  for (const DataRecord& record : records) {
    for (int64_t member = 0; member < group_size_; ++member) {
      requests.push_back({record.sequences.front().tokens, most,
                          random::derive(random::derive(key, record.number), member)});
    }
  }
  const std::vector<GeneratedTokens> completions =
      host.generate(requests, {temperature_, options_.integer("top_k"), options_.real("top_p")});
  std::vector<Attempt> attempts;
  for (const GeneratedTokens& completion : completions) {
    attempts.push_back({&records[attempts.size() / group_size_], &completion});
    if (!completion.has_ended && std::ssize(completion.tokens) < most &&
        !std::exchange(has_warned_of_length_, true)) {
      log::warning(std::format(
          "data.sequence_length ({}) cuts some completions short of objective.max_new_tokens ({})",
          host.sequence_length(), most));
    }
  }
  std::vector<Sample> samples;
  for (const double reward :
       rewards_.of(attempts, group_size_, *host.tokenizer(), host.workers())) {
    samples.push_back({completions[samples.size()], reward});
  }
  return samples;
}

std::vector<Sample> Grpo::kept_or_new_samples(std::span<const DataRecord> records,
                                              Preparation& host) {
  std::vector<Sample> samples;
  for (const DataRecord& record : records) {
    if (const auto found = kept_.find(record.number); found != kept_.end()) {
      samples.insert(samples.end(), found->second.begin(), found->second.end());
    }
  }
  if (samples.size() == records.size() * group_size_) {
    return samples;
  }
  samples = sample(records, host);
  const std::vector<TokenSequence> sequences = sequences_with(records, samples);
  const at::Tensor table = host.log_probabilities(sequences, temperature_);
  kept_.clear();
  for (size_t index = 0; index < samples.size(); ++index) {
    const std::span<const float> its =
        completion_in(table, index, sequences[index], samples[index]);
    samples[index].log_probabilities.assign(its.begin(), its.end());
    kept_[records[index / group_size_].number].push_back(samples[index]);
  }
  return samples;
}

std::vector<float> Grpo::advantages_of(std::span<const Sample> samples) const {
  constexpr double least_deviation = 1e-4;
  const Spread of_batch(samples);
  std::vector<float> advantages;
  for (size_t first = 0; first < samples.size(); first += group_size_) {
    const std::span group = samples.subspan(first, group_size_);
    const Spread own(group);
    const double scale =
        options_.is("scale_rewards", "none")
            ? 1
            : (options_.is("scale_rewards", "batch") ? of_batch : own).deviation + least_deviation;
    for (const Sample& sample : group) {
      advantages.push_back(static_cast<float>((sample.reward - own.mean) / scale));
    }
  }
  return advantages;
}

void Grpo::add_metrics(std::span<const Sample> samples, PreparedBatch& batch) const {
  const auto add = [&](const char* name, double value) {
    batch.metrics[name].sum += value;
    batch.metrics[name].count += 1;
  };
  for (size_t first = 0; first < samples.size(); first += group_size_) {
    const Spread group(samples.subspan(first, group_size_));
    add("reward_std", group.deviation);
    add("tied_groups", group.deviation == 0 ? 1 : 0);
  }
  for (const Sample& sample : samples) {
    add("reward", sample.reward);
    add("completion_length", static_cast<double>(sample.completion.tokens.size()));
    add("truncated", sample.completion.has_ended ? 0 : 1);
  }
}

void Grpo::watch_for_no_signal(std::span<const float> advantages) {
  constexpr int64_t patience = 5;
  const bool has_signal =
      std::ranges::any_of(advantages, [](float advantage) { return advantage != 0; });
  steps_without_signal_ = has_signal || steps_without_signal_ < 0 ? -1 : steps_without_signal_ + 1;
  if (steps_without_signal_ == patience * iterations_) {
    log::warning(
        "so far the completions of each prompt have all had the same reward, which teaches "
        "nothing; "
        "check the reward and objective.max_new_tokens, or begin with supervised fine-tuning");
  }
}

PreparedBatch Grpo::prepare(std::span<const DataRecord> records, Preparation& host) {
  const bool repeats = host.trains() && iterations_ > 1;
  const std::vector<Sample> samples =
      repeats ? kept_or_new_samples(records, host) : sample(records, host);
  PreparedBatch batch;
  add_metrics(samples, batch);
  // The loss on fresh samples is always near 0, and could not tell the best checkpoint.
  if (!host.trains()) {
    batch.metrics["loss"] = {-batch.metrics["reward"].sum, batch.metrics["reward"].count};
    return batch;
  }
  batch.sequences = sequences_with(records, samples);
  const std::vector<float> advantages = advantages_of(samples);
  watch_for_no_signal(advantages);
  int64_t tokens = 0;
  for (size_t index = 0; index < samples.size(); ++index) {
    const GeneratedTokens& completion = samples[index].completion;
    const bool counts = completion.has_ended || !options_.boolean("mask_truncated_completions");
    tokens += counts ? std::ssize(completion.tokens) : 0;
    // A sequence that has neither a loss nor a gradient is then not computed.
    if (!counts || (advantages[index] == 0 && beta_ == 0)) {
      std::ranges::fill(batch.sequences[index].weights, 0);
    }
  }
  batch.divisor = static_cast<double>(options_.is("loss_type", "grpo") ? std::ssize(samples)
                                      : options_.is("loss_type", "dr_grpo")
                                          ? std::ssize(samples) * options_.integer("max_new_tokens")
                                          : std::max<int64_t>(tokens, 1));
  batch.columns["advantage"] = at::tensor(advantages).unsqueeze(1);
  if (beta_ > 0) {
    batch.columns["reference"] = host.reference_log_probabilities(batch.sequences, temperature_);
  }
  if (repeats) {
    const at::Tensor& table = batch.columns["sampled"] =
        at::zeros({std::ssize(samples), most_inputs(batch.sequences)}, at::kFloat);
    for (size_t index = 0; index < samples.size(); ++index) {
      std::ranges::copy(
          samples[index].log_probabilities,
          completion_in(table, index, batch.sequences[index], samples[index]).begin());
    }
  }
  return batch;
}

void Grpo::add_loss(ObjectiveBatch& batch) const {
  const at::Tensor now = batch.log_probabilities(temperature_);
  const at::Tensor mask = batch.weights();
  const at::Tensor advantages = batch.column("advantage");
  const at::Tensor ratios =
      (now - (iterations_ > 1 ? batch.column("sampled") * mask : now.detach())).exp();
  const at::Tensor clipped =
      ratios.clamp(1 - options_.real("epsilon"), 1 + options_.real("epsilon_high")) * advantages;
  at::Tensor losses = -(ratios * advantages).minimum(clipped);
  if (iterations_ > 1) {
    add_mean(batch, "clip_ratio", clipped < ratios * advantages, mask);
  }
  if (beta_ > 0) {
    // The ratio makes the gradient that of the KL divergence, and not only of this estimate of it.
    const at::Tensor gaps = batch.column("reference") - now;
    const at::Tensor kl = (gaps.expm1() - gaps) * ratios;
    losses = losses + (beta_ * kl);
    add_mean(batch, "kl", kl, mask);
  }
  const at::Tensor sums = (losses * mask).sum(1);
  batch.add_loss((options_.is("loss_type", "grpo") ? sums / mask.sum(1).clamp_min(1) : sums).sum());
}

StateScalars Grpo::save_state() const {
  if (iterations_ == 1) {
    return {};
  }
  nlohmann::json all = nlohmann::json::array();
  for (const auto& [number, group] : kept_) {
    for (const auto& [completion, reward, log_probabilities] : group) {
      all.push_back({number, completion.tokens, completion.has_ended, reward, log_probabilities});
    }
  }
  return {{{"samples"}, all.dump()}};
}

void Grpo::restore_state(const StateScalars& scalars) {
  kept_.clear();
  const auto found = scalars.find({"samples"});
  if (found == scalars.end()) {
    return;
  }
  sdk::interpret_json<nlohmann::json>(
      found->second.string(), "the saved samples", [&](const nlohmann::json& all) {
        for (const nlohmann::json& one : all) {
          const Sample& sample = kept_[one.at(0)].emplace_back(
              GeneratedTokens{one.at(1), one.at(2)}, one.at(3), one.at(4));
          if (sample.log_probabilities.size() != sample.completion.tokens.size()) {
            sdk::damaged("the saved samples", "one lacks log-probabilities");
          }
        }
      });
}

}  // namespace trainer::objectives
