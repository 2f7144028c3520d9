// data.micro_batch_size = "explore": times a step's gradients at each size, and trains nothing.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <format>
#include <map>

#include <ATen/ops/ones.h>

#include "assembly/assembly.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "mesh/agree.h"
#include "network/network.h"
#include "plan/local_batch.h"
#include "plan/memory_plan.h"

namespace trainer {
namespace {

/// The divisors of a worker's share, the powers of two, and the bounds themselves.
std::vector<int64_t> candidates(const Assembly& assembly, int64_t share) {
  const Options& data = assembly.configuration().core("data");
  int64_t most = assembly.memory_plan().sequences_that_fit(
      1, assembly.configuration().core("data").integer("batch_size") /
             assembly.mesh().data_parallel_size());
  for (const std::string& theirs : assembly.world().exchange("most rows", std::to_string(most))) {
    most = std::min<int64_t>(most, std::stoll(theirs));
  }
  most = data.has("explore.max") ? std::min(most, data.integer("explore.max")) : most;
  const int64_t least = data.has("explore.min") ? data.integer("explore.min") : 1;
  if (least > most) {
    data.refuse(
        "explore.min",
        std::format(
            "a worker's share of the batch, its memory and data.explore.max allow at most {}",
            most));
  }
  std::vector<int64_t> sizes;
  for (int64_t size = least; size <= most; ++size) {
    if (share % size == 0 || std::has_single_bit(static_cast<uint64_t>(size)) || size == least ||
        size == most) {
      sizes.push_back(size);
    }
  }
  return sizes;
}

/// Returns the time of one step's gradients, as the mean over the workers.
double seconds_of_gradients(const Assembly& assembly, const LocalBatch& local_batch) {
  const at::Tensor tables = local_batch.tables.to(assembly.backend().device());
  const std::vector<Batch> batches = assembly.my_micro_batches(local_batch, tables);
  Network& network = assembly.network();
  const at::Tensor loss_gradient =
      at::ones({}, at::device(tables.device())).div(local_batch.weight + 1);
  network.mark_weights_written();  // An update would do the same.
  const Stopwatch stopwatch;
  network.compute_gradients(batches, loss_gradient);
  (void)network.squared_gradient_norms().sum().item();  // Waits for the device.
  std::array seconds{stopwatch.seconds() / assembly.world().workers()};
  sum_numbers(assembly.mesh().hosts(), seconds);
  return seconds[0];
}

}  // namespace

void explore_micro_batches(const Invocation& invocation, Assembly& assembly) {
  constexpr int timed_rounds = 3;
  assembly.require_models_loss("data.micro_batch_size=explore");
  const DataSetup setup = assembly.fit_to_data({.demo_folder = invocation.demo_folder()});
  assembly.declare({});
  const auto training = assembly.data().open_training(setup);
  const int64_t batch = assembly.configuration().core("data").integer("batch_size");
  const int64_t share = batch / assembly.mesh().data_parallel_size();
  const std::vector<int64_t> sizes = candidates(assembly, share);
  assembly.allocate();
  assembly.initialise();
  assembly.start(0, false);

  // The sizes take turns, so that a machine's drift favours none. The first round only warms up.
  std::map<int64_t, std::vector<double>> times;
  std::array<double, 1> tokens{};
  for (int round = 0; round <= timed_rounds; ++round) {
    for (const int64_t size : sizes) {
      const auto joined_reader = assembly.joined_reader_of(*training, size);
      const LocalBatch local_batch =
          joined_reader ? joined_reader->read(0, batch, 1)
                        : assembly.reader_of(*training, size)
                              .read(share * assembly.mesh().data_parallel_rank(), share, 1);
      const double seconds = seconds_of_gradients(assembly, local_batch);
      tokens[0] = static_cast<double>(local_batch.tokens);
      if (round > 0) {
        times[size].push_back(seconds);
      }
    }
  }

  sum_numbers(assembly.batch_readers(), tokens);
  std::vector<Fields> records;
  std::map<double, int64_t> by_speed;
  for (auto& [size, seconds] : times) {
    std::ranges::sort(seconds);
    const double median = seconds[timed_rounds / 2];
    by_speed[median] = size;
    records.push_back({{"micro_batch_size", size},
                       {"passes", (share + size - 1) / size},
                       {"tokens_per_second", std::llround(tokens[0] / median)}});
  }
  print_records(records, false);
  print(std::format("\nthe fastest is data.micro_batch_size={}; nothing was trained or written\n",
                    by_speed.begin()->second));
}

}  // namespace trainer
