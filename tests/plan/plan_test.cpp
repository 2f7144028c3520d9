#include <format>
#include <fstream>
#include <random>

#include <nlohmann/json.hpp>

#include "configured.h"
#include "messages.h"
#include "plan/run_length.h"

namespace trainer::testing {
namespace {

std::string ramp(int64_t start, int64_t increment, int64_t batch, int64_t rows) {
  return std::format(
      "[data]\nbatch_size = {}\nrampup = {{start = {}, increment = {}, rows = {}}}\n", batch, start,
      increment, rows);
}

BatchSizes sizes_of(const std::string& toml) {
  return BatchSizes(Configured(toml)->core("data"));
}

TEST_CASE("R4 the ramp is MaxText's, wherever it is resumed") {
  const auto cases = nlohmann::json::parse(std::ifstream(fixture("maxtext/rampup.json")))["cases"];
  REQUIRE(cases.size() == 9);
  for (const auto& golden : cases) {
    INFO(golden["name"].dump());
    const auto& options = golden["options"];
    const auto& expected = golden["expected"];
    const auto global = [&](const char* key) {
      return static_cast<int64_t>(options[key].get<double>() *
                                  options["num_devices"].get<double>());
    };
    const std::string toml =
        ramp(global("per_device_batch_size_start"), global("per_device_batch_size_increment"),
             global("per_device_batch_size"), options["global_rampup_samples"]);
    if (expected.contains("error")) {
      check_mentions(refusal_of([&] { sizes_of(toml); }), {"data.rampup.", "data.batch_size"});
      continue;
    }
    const BatchSizes sizes = sizes_of(toml);
    CHECK(sizes.ramp_steps() == expected["rampup_end_step"].get<int64_t>());
    for (int64_t step = 0; const int64_t size : expected["batch_size"]) {
      CHECK(sizes.of(++step) == size);
    }
    for (const auto& resume : expected["resume"]) {
      const int64_t done = resume["checkpoint_step"].get<int64_t>() + 1;
      CHECK(sizes.of(done + 1) == resume["next_batch_size"].get<int64_t>());
      CHECK(sizes.through(done) == resume["samples_consumed"].get<int64_t>());
    }
  }
}

TEST_CASE("rows and steps convert into each other on any ramp") {
  std::mt19937 dice(1);  // NOLINT(cert-msc*,bugprone-random-generator-seed)
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(dice() % most); };
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t start = up_to(5);
    const int64_t increment = up_to(4);
    const BatchSizes sizes =
        sizes_of(ramp(start, increment, start + (increment * up_to(5)), up_to(90)))
            .scaled(up_to(3), 3);
    for (int64_t step = 1, rows = 0; step < sizes.ramp_steps() + 3; ++step) {
      REQUIRE(sizes.through(step) == (rows += sizes.of(step)));
      REQUIRE(sizes.last_step_within(rows) == step);
      REQUIRE(sizes.last_step_within(rows - 1) == step - 1);
    }
  }
}

/// Over data of 43 rows, in batches of 4.
int64_t last_step(const std::string& run, int64_t first_step = 0) {
  Configured configuration("data.batch_size = 4\n[run]\n" + run);
  RunLength::resolve_defaults(*configuration);
  return RunLength(*configuration, first_step, 43).last_step();
}

TEST_CASE("the earliest end wins, and all but `steps` count from the run's first step") {
  CHECK(last_step("") == 1000);
  CHECK(last_step("epochs = 200") == 2150);
  CHECK(last_step("epochs = 0.55") == 6);
  CHECK(last_step("epochs = 200\nsteps_per_epoch = 'whole_batches'") == 2000);
  CHECK(last_step("epochs = 0.55\nsteps_per_epoch = 'whole_batches'") == 5);
  CHECK(last_step("epochs = 2\nsteps_per_epoch = 7") == 14);
  CHECK(last_step("more_steps = 30\nsteps = 100", 80) == 100);
  CHECK(last_step("more_steps = 30", 80) == 110);
  CHECK(last_step("epochs = 3", 25) == 58);
  check_mentions(refusal_of([] { last_step("steps = 80", 80); }),
                 {"run.steps", "begin at step 80"});
  check_mentions(refusal_of([] { last_step("epochs = 0.01"); }), {"less than one step"});
  check_mentions(refusal_of([] { last_step("epochs = 1\nsteps_per_epoch = 11"); }), {"only 10"});
  check_mentions(refusal_of([] { last_step("steps_per_epoch = 5"); }), {"no effect"});
}

TEST_CASE("epochs take each row equally often, however a run is lengthened") {
  std::mt19937 dice(2);  // NOLINT(cert-msc*,bugprone-random-generator-seed)
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(dice() % most); };
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t dataset_size = up_to(40);
    const int64_t start = up_to(5);
    const std::string data = ramp(start, 2, start + (2 * up_to(3)), up_to(60));
    const BatchSizes sizes = sizes_of(data);
    int64_t step = 0;
    int64_t rows = 0;
    int64_t rows_short = 0;
    for (int64_t epochs = up_to(3); epochs < 8; epochs += up_to(3)) {
      Configured configuration(std::format("run.epochs = {}\n{}", epochs, data));
      const RunLength length(*configuration, 0, dataset_size, rows_short);
      for (; step < length.last_step(); ++step) {
        const int64_t before = rows;
        rows += step + 1 == length.last_step() ? length.last_batch_size() : sizes.of(step + 1);
        REQUIRE(length.ends_epoch_in(step, step + 1) ==
                (rows / dataset_size > before / dataset_size));
      }
      REQUIRE(rows == epochs * dataset_size);
      rows_short += length.last_step_lacks();
    }
  }
}

TEST_CASE(
    "on a ramp an epoch of whole batches takes more steps, and ends with the last that fits") {
  Configured configuration(
      "run = {epochs = 3, steps_per_epoch = 'whole_batches'}\neval.every = 'epoch'\n" +
      ramp(1, 3, 4, 6));
  const RunLength length(*configuration, 0, 9);
  std::vector<int64_t> evaluated;
  for (int64_t step = 1; step <= length.last_step(); ++step) {
    if (length.evaluates(step)) {
      evaluated.push_back(step);
    }
  }
  CHECK(evaluated == std::vector<int64_t>{6, 8, 10});
  check_mentions(refusal_of([&] { RunLength(*configuration, 0, std::nullopt); }), {"no end"});
  check_mentions(refusal_of([&] { RunLength(*configuration, 0, 3); }), {"no whole batch"});
}

}  // namespace
}  // namespace trainer::testing
