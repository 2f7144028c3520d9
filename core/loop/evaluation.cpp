#include "loop/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <functional>
#include <map>
#include <span>

#include <trainer/api/error.h>

#include "mesh/agree.h"
#include "network/network.h"
#include "plan/local_batch.h"

namespace trainer {
namespace {

/// Most metrics have one number; see `Pass::add_metric`.
using Metrics = std::map<std::string, std::vector<double>>;

void add_to(std::vector<double>& sums, std::span<const double> more) {
  sums.resize(std::max(sums.size(), more.size()));
  std::transform(more.begin(), more.end(), sums.begin(), sums.begin(), std::plus());
}

/// The loss and the model's metrics, summed over some sequences.
struct EvaluationSums {
  Metrics metrics;
  double targets = 0;
  double weight = 0;

  void add(const EvaluationSums& more) {
    for (const auto& [name, sums] : more.metrics) {
      add_to(metrics[name], sums);
    }
    targets += more.targets;
    weight += more.weight;
  }

  void report(Event& event, const std::string& suffix, bool is_cross_entropy) const {
    std::map<std::string, double> largest;
    for (const auto& [name, sums] : metrics) {
      largest[name] = std::ranges::max(sums);
    }
    const std::map<std::string, double> means = means_of(largest, weight);
    event.with("loss" + suffix, means.at("loss"));
    if (is_cross_entropy) {
      event.with("perplexity" + suffix, std::exp(means.at("loss")));
    }
    event.with("targets" + suffix, static_cast<int64_t>(targets));
    for (const auto& [name, mean] : means) {
      event.with(name + suffix, mean);
    }
  }
};

std::vector<DatasetPart> parts_to_evaluate(const Dataset& validation_set) {
  if (!validation_set.rows()) {
    throw Error(std::format("the validation data ({}) has no end", validation_set.summary()));
  }
  const std::vector<DatasetPart> parts = validation_set.parts();
  return parts.empty() ? std::vector<DatasetPart>{{.rows = *validation_set.rows()}} : parts;
}

int64_t sequences_to_evaluate(int64_t sequences, const Options& eval) {
  const int64_t batch = eval.integer("batch_size");
  if (eval.is("batches", "all") || eval.integer("batches") > sequences / batch) {
    return sequences;
  }
  return eval.integer("batches") * batch;
}

Metrics sum_over_workers(Metrics metrics, const Mesh& mesh) {
  MetricLengths mine;
  for (const auto& [name, sums] : metrics) {
    mine[name] = std::ssize(sums);
  }
  for (const auto& [name, length] : unite_metrics(mesh.world(), "evaluation metrics", mine)) {
    metrics[name].resize(length);
    sum_numbers(mesh.hosts(), metrics[name]);
  }
  return metrics;
}

std::optional<EvaluationSums> evaluate_sequences(const Assembly& assembly,
                                                 ObjectiveRunner* objective,
                                                 const Dataset& validation_set, int64_t begin,
                                                 int64_t count, int64_t step,
                                                 const std::function<bool()>& interrupted) {
  const Options& eval = assembly.configuration().core("eval");
  const int64_t end = sequences_to_evaluate(count, eval);
  const int64_t micro_batch_size = eval.integer("micro_batch_size");
  const BatchReader reader = assembly.reader_of(validation_set, micro_batch_size);
  const auto joined_reader = assembly.joined_reader_of(validation_set, micro_batch_size);

  const Mesh& mesh = assembly.mesh();
  // Checking for an interruption makes the stages of a pipeline wait for each other.
  const int64_t rounds_per_check =
      mesh.size(Axis::pipeline) > 1 ? 4 * mesh.size(Axis::pipeline) : 1;

  Metrics sums;
  std::array<double, 2> counts{};
  auto& [targets, weight] = counts;
  // Without padding, a whole batch may fit into a few micro-batches.
  const int64_t per_round = objective != nullptr
                                ? eval.integer("batch_size")
                                : std::max(micro_batch_size * mesh.data_parallel_size(),
                                           joined_reader ? eval.integer("batch_size") : 0);
  for (int64_t round = 0; round * per_round < end; ++round) {
    if (round % rounds_per_check == 0 || objective != nullptr) {
      assembly.network().finish_evaluation();
      if (interrupted()) {
        return std::nullopt;
      }
    }
    const int64_t first = round * per_round;
    const int64_t mine = first + (micro_batch_size * mesh.data_parallel_rank());
    const int64_t size = std::min(per_round, end - first);
    const LocalBatch local_batch =
        objective != nullptr ? objective->read({&validation_set, begin + first, size, false}, step)
        : joined_reader
            ? joined_reader->read(begin + first, size, step)
            : reader.read(begin + mine, std::clamp<int64_t>(end - mine, 0, micro_batch_size), step);
    targets += static_cast<double>(local_batch.targets);
    weight += local_batch.weight;
    for (const auto& [name, sum] : local_batch.metrics) {
      add_to(sums[name], {&sum, 1});
    }
    const at::Tensor tables = local_batch.tables.to(assembly.backend().device());
    for (const Batch& batch : assembly.my_micro_batches(local_batch, tables)) {
      for (const auto& [name, sum] : assembly.network().evaluate(batch)) {
        const at::Tensor numbers = sum.cpu().to(at::kDouble).contiguous();
        add_to(sums[name], std::span(numbers.const_data_ptr<double>(), numbers.numel()));
      }
    }
  }
  assembly.network().finish_evaluation();
  sum_numbers(assembly.batch_readers(), counts);
  if (targets == 0) {
    throw Error(std::format("the validation data ({}) has no target", validation_set.summary()));
  }
  return EvaluationSums{sum_over_workers(sums, mesh), targets, weight};
}

/// Returns false if it was interrupted.
bool add_losses(Event& event, const Assembly& assembly, ObjectiveRunner* objective,
                const Dataset& validation_set, const std::function<bool()>& interrupted) {
  const std::vector<DatasetPart> parts = parts_to_evaluate(validation_set);
  EvaluationSums whole;
  std::vector<EvaluationSums> by_part;
  for (int64_t begin = 0; const DatasetPart& part : parts) {
    const auto sums = evaluate_sequences(assembly, objective, validation_set, begin, part.rows,
                                         event.step(), interrupted);
    if (!sums) {
      return false;
    }
    whole.add(by_part.emplace_back(*sums));
    begin += part.rows;
  }
  whole.report(event, "", objective == nullptr);
  for (size_t index = 0; index < parts.size() && !parts[index].name.empty(); ++index) {
    by_part[index].report(event, '.' + parts[index].name, objective == nullptr);
  }
  return true;
}

}  // namespace

std::vector<RecordRange> batches_to_evaluate(const Assembly& assembly,
                                             const Dataset& validation_set) {
  const Options& eval = assembly.configuration().core("eval");
  const int64_t size = eval.integer("batch_size");
  std::vector<RecordRange> batches;
  for (int64_t begin = 0; const DatasetPart& part : parts_to_evaluate(validation_set)) {
    for (int64_t first = 0, end = sequences_to_evaluate(part.rows, eval); first < end;
         first += size) {
      batches.push_back({&validation_set, begin + first, std::min(size, end - first), false});
    }
    begin += part.rows;
  }
  return batches;
}

std::optional<Event> evaluate(const Assembly& assembly, ObjectiveRunner* objective,
                              const Dataset* validation_set, const Tasks* tasks, int64_t step,
                              const std::function<bool()>& interrupted) {
  const Stopwatch stopwatch;
  Event event("eval", step);
  if ((validation_set != nullptr &&
       !add_losses(event, assembly, objective, *validation_set, interrupted)) ||
      (tasks != nullptr && !tasks->evaluate(event, interrupted))) {
    return std::nullopt;
  }
  event.with("seconds", stopwatch.seconds());
  return event;
}

}  // namespace trainer
