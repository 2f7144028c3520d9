#include "loop/evaluation.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include <trainer/api/error.h>

#include "loop/network.h"
#include "loop/rows.h"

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

}  // namespace

std::optional<Event> evaluate(const Assembly& assembly, const Dataset& held_out, int64_t step,
                              const std::function<bool()>& interrupted) {
  const Stopwatch stopwatch;
  const Options& eval = assembly.configuration().core("eval");
  const int64_t end = rows_to_evaluate(held_out, eval);
  const int64_t pass_rows = eval.integer("micro_batch_size");
  const RowReader reader(held_out, assembly, pass_rows);

  std::map<std::string, double> sums;
  int64_t targets = 0;
  double weight = 0;
  for (int64_t first = 0; first < end; first += pass_rows) {
    if (interrupted()) {
      return std::nullopt;
    }
    const Rows rows = reader.read(first, std::min(pass_rows, end - first), step);
    targets += rows.targets;
    weight += rows.weight;
    const Batch batch = rows.micro_batches(rows.tables.to(assembly.backend().device())).front();
    for (const auto& [name, sum] : assembly.network().evaluate(batch)) {
      sums[name] += sum.item<double>();
    }
  }
  if (targets == 0) {
    throw Error(std::format("the evaluation data ({}) has no target", held_out.summary()));
  }

  const double loss = sums.at("loss") / weight;
  Event event("eval", step);
  event.with("loss", loss)
      .with("perplexity", std::exp(loss))
      .with("targets", targets)
      .with("seconds", stopwatch.seconds());
  for (const auto& [name, sum] : sums) {
    event.with(name, sum / weight);
  }
  return event;
}

}  // namespace trainer
