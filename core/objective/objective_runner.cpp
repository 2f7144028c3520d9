#include "objective/objective_runner.h"

#include <algorithm>
#include <format>
#include <numeric>

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <trainer/api/log.h>

#include "network/network.h"
#include "objective/batch_loss.h"
#include "objective/scoring.h"
#include "sampling/batch_generation.h"

namespace trainer {
namespace {

double weight_of(std::span<const TokenSequence> sequences) {
  double weight = 0;
  for (const auto& [tokens, weights] : sequences) {
    weight = std::accumulate(weights.begin() + (weights.empty() ? 0 : 1), weights.end(), weight);
  }
  return weight;
}

}  // namespace

class ObjectiveRunner::Services final : public Preparation {
 public:
  Services(ObjectiveRunner& runner, std::span<const DataRecord> records, BatchLayout layout,
           bool trains)
      : runner_(runner),
        assembly_(runner.assembly_),
        records_(records),
        layout_(std::move(layout)),
        trains_(trains) {}

  bool trains() const override { return trains_; }
  uint64_t seed() const override { return assembly_.seed(); }
  int64_t sequence_length() const override { return assembly_.sequence_length(); }
  const Tokenizer* tokenizer() const override { return assembly_.data().tokenizer(); }
  Coordinator& workers() const override { return assembly_.world(); }

  at::Tensor log_probabilities(std::span<const TokenSequence> sequences,
                               double temperature) override {
    return score_sequences(assembly_, assembly_.network(), sequences, layout_, temperature);
  }

  at::Tensor reference_log_probabilities(std::span<const TokenSequence> sequences,
                                         double temperature) override {
    at::Tensor table;
    runner_.models_.with_reference([&](Network& reference) {
      table = score_sequences(assembly_, reference, sequences, layout_, temperature);
    });
    return table;
  }

  at::Tensor reference_sums() override {
    const std::vector<TokenSequence> sequences =
        assembly_.objective().sequences_for_reference(records_, sequence_length());
    return runner_.keeps_reference() ? at::tensor(runner_.kept_sums(sequences))
                                     : reference_log_probabilities(sequences, 1).sum(1);
  }

  std::vector<GeneratedTokens> generate(std::span<const GenerationRequest> requests,
                                        const Sampler& sampler) override {
    std::vector<GeneratedTokens> results = generate_batch(
        assembly_, requests,
        {.sampler = sampler,
         .end_tokens = tokenizer() != nullptr ? tokenizer()->end_tokens() : std::vector<int64_t>(),
         .batch_size = std::max<int64_t>(1, runner_.needs_.sampling_batch_size)});
    for (const GeneratedTokens& result : results) {
      generated_ += std::ssize(result.tokens);
    }
    return results;
  }

  int64_t generated() const { return generated_; }

 private:
  ObjectiveRunner& runner_;
  const Assembly& assembly_;
  std::span<const DataRecord> records_;
  BatchLayout layout_;
  bool trains_;
  int64_t generated_ = 0;
};

std::unique_ptr<ObjectiveRunner> ObjectiveRunner::create(Assembly& assembly,
                                                         const ObjectiveSetting& setting) {
  return assembly.objective_needs().is_models_loss
             ? nullptr
             : std::make_unique<ObjectiveRunner>(assembly, setting);
}

ObjectiveRunner::ObjectiveRunner(Assembly& assembly, const ObjectiveSetting& setting)
    : assembly_(assembly), needs_(assembly.objective_needs()), models_(assembly, setting) {
  if (!setting.only_plans) {
    assembly.objective().start();
  }
  assembly.declare_with([this] { return models_.declare(); });
  assembly.keep_state_of(OtherModels::root, models_);
}

void ObjectiveRunner::start() {
  models_.load();
  const std::vector<TokenSequence> trial{{{0, 0}, {0, 1}}};
  score_sequences(assembly_, assembly_.network(), trial, {}, 1);
  if (Network* teacher = models_.teacher()) {
    score_sequences(assembly_, *teacher, trial, {}, 1);
  }
}

bool ObjectiveRunner::keeps_reference() const {
  return !needs_.reference_option.empty() && needs_.new_tokens == 0 &&
         !models_.is_reference_within();
}

std::vector<DataRecord> ObjectiveRunner::records_of(const RecordRange& range) const {
  std::vector<DataRecord> records;
  for (int64_t place = range.first; place < range.first + range.count; ++place) {
    const int64_t number = range.trains ? assembly_.record_at(place) : place;
    records.emplace_back(range.data->read_record(number)).number = number;
  }
  return records;
}

BatchLayout ObjectiveRunner::layout_for(bool trains, int64_t step) const {
  return {.graphs = models_.graphs(),
          .micro_batch_size =
              assembly_.configuration().core(trains ? "data" : "eval").integer("micro_batch_size"),
          .together = needs_.together,
          .step = step};
}

// A worker computes one group at a time, so that no score depends on which others were missing.
std::vector<float> ObjectiveRunner::kept_sums(std::span<const TokenSequence> sequences) {
  const int64_t together = needs_.together;
  const std::vector<uint64_t> keys = KeptScores::keys_of(sequences, together);
  std::vector<TokenSequence> round;
  std::vector<uint64_t> its_keys;
  for (int64_t first = 0; first < std::ssize(keys); first += together) {
    if (!scores_.has(keys[first]) && std::ranges::count(its_keys, keys[first]) == 0) {
      round.insert(round.end(), &sequences[first], &sequences[first] + together);
      its_keys.insert(its_keys.end(), &keys[first], &keys[first] + together);
    }
    if (std::ssize(round) == together * assembly_.mesh().data_parallel_size() ||
        (!round.empty() && first + together == std::ssize(keys))) {
      models_.with_reference([&](Network& reference) {
        const at::Tensor sums =
            score_sequences(assembly_, reference, round, {.together = together}, 1)
                .sum(1, false, at::kDouble)
                .to(at::kFloat);
        scores_.add(its_keys, {sums.const_data_ptr<float>(), its_keys.size()});
      });
      newly_scored_ += std::ssize(round);
      round.clear();
      its_keys.clear();
    }
  }
  std::vector<float> sums(keys.size());
  std::ranges::transform(keys, sums.begin(), [&](uint64_t key) { return scores_.at(key); });
  return sums;
}

bool ObjectiveRunner::score_ahead(int64_t count,
                                  const std::function<RecordRange(int64_t)>& range_at,
                                  const std::filesystem::path& file, bool are_weights_initial,
                                  const std::function<bool()>& interrupted) {
  constexpr double seconds_between_lines = 30;
  constexpr int64_t ranges_between_checks = 64;
  models_.note_weights(are_weights_initial);
  scores_.keep_in(file, models_.reference_identity(), assembly_.mesh().hosts());
  newly_scored_ = 0;
  const Stopwatch stopwatch;
  Stopwatch since_logged;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t before = newly_scored_;
    kept_sums(assembly_.objective().sequences_for_reference(records_of(range_at(index)),
                                                            assembly_.sequence_length()));
    if (newly_scored_ > before && (before == 0 || since_logged.seconds() > seconds_between_lines)) {
      log::info(std::format("computing the reference's log-probabilities: batch {} of {}",
                            index + 1, count));
      since_logged.restart();
    }
    if ((newly_scored_ > before || index % ranges_between_checks == 0) && interrupted()) {
      return false;
    }
  }
  if (newly_scored_ > 0) {
    log::info(std::format("computed the reference for {} sequences in {:.1f} s", newly_scored_,
                          stopwatch.seconds()));
  }
  models_.release_reference();
  return true;
}

LocalBatch ObjectiveRunner::read(const RecordRange& range, int64_t step) {
  const BatchLayout layout = layout_for(range.trains, step);
  BatchLoss loss{.objective = &assembly_.objective(),
                 .teacher = models_.teacher(),
                 .width = assembly_.sequence_length(),
                 .disables_dropout = needs_.disables_dropout};
  if (needs_.records == RecordKind::sequences) {
    LocalBatch batch = lay_out_rows(assembly_, *range.data, range.first, range.count, layout);
    loss.attach_to(batch);
    return batch;
  }
  const std::vector<DataRecord> records = records_of(range);
  Services services(*this, records, layout, range.trains);
  PreparedBatch prepared = assembly_.objective().prepare(records, services);
  if (range.trains) {
    models_.note_weights(/*are_initial=*/false);
  }

  const bool is_first_share = assembly_.mesh().data_parallel_rank() == 0;
  LocalBatch batch{.targets = is_first_share ? services.generated() : 0,
                   .tables = at::empty({0}, at::kByte),
                   .micro_batches = [](const at::Tensor&) { return std::vector<Batch>(); }};
  if (range.trains || !prepared.sequences.empty()) {
    batch = lay_out_sequences(assembly_, prepared.sequences, layout);
  }
  if (const double weight = weight_of(prepared.sequences); !range.trains) {
    prepared.metrics["loss"].count += prepared.sequences.empty() ? 0 : prepared.divisor;
  } else if (weight > 0) {
    loss.factor = weight / prepared.divisor;
  } else {
    batch.weight = is_first_share ? 1 : 0;  // The gradient is zero, and the optimizer still steps.
  }
  if (assembly_.world().rank() == 0) {
    for (const auto& [name, metric] : prepared.metrics) {
      batch.metrics[name] = metric.sum;
      batch.metrics[count_of_metric(name)] = metric.count;
    }
  }
  for (const auto& [name, column] : prepared.columns) {
    loss.columns[name] = column.to(assembly_.backend().device());
  }
  loss.width = most_inputs(prepared.sequences);
  loss.attach_to(batch);
  return batch;
}

}  // namespace trainer
