// `check --coordinates`: trains a model for a few steps at several widths, and compares the sizes
// of its activations. Under muP they do not grow with the width.
#include <algorithm>
#include <cmath>
#include <format>

#include <trainer/api/error.h>

#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "loop/stepper.h"
#include "network/network.h"
#include "plan/local_batch.h"

namespace trainer {
namespace {

constexpr int64_t steps = 5;
/// After so few steps, one seed's sizes can lie twice as far apart as the widths put them.
constexpr int64_t seeds = 3;
constexpr double tolerated_spread = 2;

/// The root mean square of each block's outputs, in the model's order.
using Sizes = std::vector<std::pair<std::string, double>>;

/// Keeps only the settings of the model, the data and the update; others could get in the way.
Settings for_a_few_steps(const Settings& given, Catalog& catalog) {
  Settings settings = settings_for(OptionUse::checking_coordinates, given, catalog);
  settings.insert(settings.end(), {parse_override("run.steps", std::to_string(steps)),
                                   parse_override("scheduler.name", "constant"),
                                   parse_override("checkpoint.name", "none")});
  return settings;
}

/// The heads keep their size, and the MLP its proportion.
Settings widened(Settings settings, const Options& model, int64_t width) {
  if (model.find("width") == nullptr) {
    throw Refusal("--coordinates varies model.width, an option that this model does not have");
  }
  for (const char* key :
       {"width", "mlp_width", "expert_width", "shared_expert_width", "heads", "kv_heads"}) {
    if (model.find(key) == nullptr || !model.has(key)) {
      continue;
    }
    const double scaled = model.real(key) * static_cast<double>(width) / model.real("width");
    if (scaled < 1 || scaled != std::floor(scaled)) {
      throw Refusal(
          std::format("at width {}, model.{} would be {:.4g}; give --widths that make it "
                      "whole, such as multiples of {}",
                      width, key, scaled, model.integer("width")));
    }
    settings.push_back(
        {.key = std::format("model.{}", key), .value = scaled, .origin = "--widths"});
  }
  return settings;
}

void measure_blocks(const ModelGraph& graph, Sizes& sizes) {
  for (Block* block : graph.blocks()) {
    block->forward = [&sizes, block, forward = block->forward](const Tensors& inputs,
                                                               const Pass& pass) {
      Tensors outputs = forward(inputs, pass);
      for (size_t index = 0; index < outputs.size() && pass.mode == Mode::predict; ++index) {
        sizes.emplace_back(
            outputs.size() > 1 ? std::format("{}[{}]", block->name, index) : block->name,
            std::sqrt(outputs[index].to(at::kFloat).square().mean().item<double>()));
      }
      return outputs;
    };
  }
}

/// Trains for a few steps, and then measures the sizes on the first step's batch.
Sizes sizes_after_training(const Invocation& invocation, const Settings& settings) {
  Sizes sizes;
  Configuration configuration(settings, *invocation.catalog);
  Assembly assembly(configuration, Purpose::training, solo_world());
  assembly.require_models_loss("check --coordinates");
  const DataSetup setup =
      assembly.fit_to_data({.demo_folder = invocation.demo_folder(), .leaves_nothing = true});
  assembly.declare({});
  measure_blocks(assembly.network().graph(), sizes);
  const auto training = assembly.data().open_training(setup);
  assembly.plan_steps({}, training.get());
  assembly.allocate();
  assembly.initialise();
  assembly.start(0, false);
  Stepper stepper(assembly, *training, {}, nullptr);
  for (int64_t step = 0; step < steps; ++step) {
    stepper.take_whole_step();
  }
  const int64_t count = configuration.core("data").integer("micro_batch_size");
  const LocalBatch local_batch = assembly.reader_of(*training, count).read(0, count, 1);
  assembly.network().predict(
      local_batch.micro_batches(local_batch.tables.to(assembly.backend().device())).front().tokens);
  return sizes;
}

Sizes mean_over_seeds(const Invocation& invocation, Settings settings, int64_t first_seed) {
  Sizes mean;
  for (int64_t index = 0; index < seeds; ++index) {
    settings.push_back({.key = "run.seed", .value = first_seed ^ index, .origin = "--coordinates"});
    const Sizes sizes = sizes_after_training(invocation, settings);
    mean.resize(sizes.size());
    for (size_t output = 0; output < sizes.size(); ++output) {
      mean[output] = {sizes[output].first, mean[output].second + (sizes[output].second / seeds)};
    }
  }
  return mean;
}

Value rounded(double number) {
  return std::stod(std::format("{:.3g}", number));
}

}  // namespace

ExitCode coordinates_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  check_overrides(OptionUse::checking_coordinates, invocation, settings_of(line));
  if (invocation.worker->world().workers() > 1) {
    throw Refusal("--coordinates runs on one worker; leave out --workers");
  }
  const std::vector<int64_t> widths =
      line.check.widths.empty() ? std::vector<int64_t>{128, 256, 512, 1024} : line.check.widths;
  if (widths.size() < 2 ||
      std::ranges::adjacent_find(widths, std::greater_equal()) != widths.end()) {
    throw Refusal("--widths takes two or more increasing widths, as in --widths=128,1024");
  }
  const Settings settings = for_a_few_steps(training_settings(invocation), *invocation.catalog);
  Configuration given(settings, *invocation.catalog);
  if (const Options& log = given.core("log"); log.was_set("level")) {
    invocation.logging->show_from(log.string("level"));
  }
  given.component(Kind::model).create<Model>();  // Resolves its sizes.
  std::vector<Settings> variants;
  variants.reserve(widths.size());
  for (const int64_t width : widths) {
    variants.push_back(widened(settings, *given.component(Kind::model).options, width));
  }
  std::vector<Sizes> by_width;
  by_width.reserve(widths.size());
  for (const Settings& variant : variants) {
    by_width.push_back(mean_over_seeds(invocation, variant, given.core("run").integer("seed")));
  }

  std::vector<Fields> records;
  bool holds = true;
  for (size_t output = 0; output < by_width.front().size(); ++output) {
    Fields& record = records.emplace_back(Fields{{"output", by_width.front()[output].first}});
    std::vector<double> sizes;
    for (size_t index = 0; index < widths.size(); ++index) {
      sizes.push_back(by_width[index].at(output).second);
      record.emplace_back(std::to_string(widths[index]), rounded(sizes.back()));
      holds = holds && std::isfinite(sizes.back());
    }
    const auto [least, most] = std::ranges::minmax(sizes);
    record.emplace_back("spread", rounded(most / least));
    holds = holds && most <= tolerated_spread * least;
  }
  print_records(records, line.json);
  if (!line.json) {
    print(std::format(
        "\nroot mean squares after {} steps, over {} seeds: {} within {} times across the widths\n",
        steps, seeds, holds ? "all stay" : "they do not stay", tolerated_spread));
  }
  return ExitCode::done;
}

}  // namespace trainer
