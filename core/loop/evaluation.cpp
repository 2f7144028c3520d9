#include "loop/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <map>
#include <set>

#include <trainer/api/error.h>

#include "loop/network.h"
#include "loop/rows.h"
#include "mesh/agree.h"

namespace trainer {
namespace {

int64_t rows_to_evaluate(const Dataset& held_out, const Options& eval) {
  const std::optional<int64_t> rows = held_out.rows();
  if (!rows) {
    throw Error(std::format("the evaluation data ({}) has no end", held_out.summary()));
  }
  const int64_t batch = eval.integer("batch_size");
  if (eval.is("batches", "all") || eval.integer("batches") > *rows / batch) {
    return *rows;
  }
  return eval.integer("batches") * batch;
}

std::map<std::string, double> sum_over_workers(std::map<std::string, double> sums,
                                               const Mesh& mesh) {
  std::set<std::string> names;
  for (const auto& [name, sum] : sums) {
    names.insert(name);
  }
  names = unite(mesh.world(), "evaluation metrics", names);
  std::vector<double> numbers;
  numbers.reserve(names.size());
  for (const std::string& name : names) {
    numbers.push_back(sums[name]);
  }
  sum_numbers(mesh.hosts(), numbers);
  for (auto number = numbers.begin(); auto& [name, sum] : sums) {
    sum = *number++;
  }
  return sums;
}

}  // namespace

std::optional<Event> evaluate(const Assembly& assembly, const Dataset& held_out, int64_t step,
                              const std::function<bool()>& interrupted) {
  const Stopwatch stopwatch;
  const Options& eval = assembly.configuration().core("eval");
  const int64_t end = rows_to_evaluate(held_out, eval);
  const int64_t pass_rows = eval.integer("micro_batch_size");
  const RowReader reader(held_out, assembly, pass_rows);

  const Mesh& mesh = assembly.mesh();
  // Asking makes the stages of a pipeline wait for each other.
  const int64_t passes_unasked = mesh.size(Axis::pipeline) > 1 ? 4 * mesh.size(Axis::pipeline) : 1;

  std::map<std::string, double> sums;
  std::array<double, 2> counts{};
  auto& [targets, weight] = counts;
  const int64_t rows_at_once = pass_rows * mesh.row_shares();
  for (int64_t pass = 0; pass * rows_at_once < end; ++pass) {
    if (pass % passes_unasked == 0) {
      assembly.network().finish_evaluation();
      if (interrupted()) {
        return std::nullopt;
      }
    }
    const int64_t first = (pass * rows_at_once) + (pass_rows * mesh.row_share());
    const Rows rows = reader.read(first, std::clamp<int64_t>(end - first, 0, pass_rows), step);
    targets += static_cast<double>(rows.targets);
    weight += rows.weight;
    const Batch batch = rows.micro_batches(rows.tables.to(assembly.backend().device())).front();
    for (const auto& [name, sum] : assembly.network().evaluate(assembly.my_spans_of(batch))) {
      sums[name] += sum.item<double>();
    }
  }
  assembly.network().finish_evaluation();
  sum_numbers(assembly.row_readers(), counts);
  sums = sum_over_workers(sums, mesh);
  if (targets == 0) {
    throw Error(std::format("the evaluation data ({}) has no target", held_out.summary()));
  }

  const double loss = sums.at("loss") / weight;
  Event event("eval", step);
  event.with("loss", loss)
      .with("perplexity", std::exp(loss))
      .with("targets", static_cast<int64_t>(targets))
      .with("seconds", stopwatch.seconds());
  for (const auto& [name, sum] : sums) {
    event.with(name, sum / weight);
  }
  return event;
}

}  // namespace trainer
