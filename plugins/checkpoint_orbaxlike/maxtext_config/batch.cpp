#include <cmath>
#include <format>
#include <string>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

/// The number of sequences on all devices together, rounded down as in MaxText.
int64_t take_rows(Translation& keys, const std::string& key, double fallback, int64_t devices) {
  constexpr double most_rows = 1 << 24;
  const double rows = std::trunc(keys.real(key, fallback) * static_cast<double>(devices));
  if (rows >= 1 && rows <= most_rows) {
    return static_cast<int64_t>(rows);
  }
  keys.refuse(
      key, std::format("with --devices={} that makes {} sequences, and there must be from 1 to {}",
                       devices, rows, most_rows));
  return 1;
}

void translate_rampup(Translation& keys, int64_t devices, int64_t rows, int64_t passes) {
  const int64_t start = take_rows(keys, "per_device_batch_size_start", 4, devices);
  const int64_t increment = take_rows(keys, "per_device_batch_size_increment", 2, devices);
  if (start >= rows) {
    keys.refuse("per_device_batch_size_start", "it must be below per_device_batch_size");
  } else if ((rows - start) % increment != 0) {
    keys.refuse("per_device_batch_size_increment",
                std::format("stages of {} sequences do not lead from {} sequences to {}; choose "
                            "one that divides the difference",
                            increment, start, rows));
  }
  keys.set("data.rampup.start", start * passes, "per_device_batch_size_start");
  keys.set("data.rampup.increment", increment * passes, "per_device_batch_size_increment");
  keys.set("data.rampup.rows", take_count(keys, "global_rampup_samples", 500),
           "global_rampup_samples");
}

}  // namespace

void translate_batch(Translation& keys, std::optional<int64_t> devices) {
  const std::string key = "per_device_batch_size";
  keys.set("data.sequence_length", take_count(keys, "max_target_length", 2048),
           "max_target_length");
  const int64_t passes = take_count(keys, "gradient_accumulation_steps", 1);
  const bool ramps_up = keys.boolean("enable_rampup_batch_size", false);
  if (!devices) {
    keys.refuse(key,
                "trainer's batch counts the sequences of all devices; say how many MaxText ran on, "
                "with --devices=N");
  } else {
    const int64_t rows = take_rows(keys, key, 12, *devices);
    keys.set("data.batch_size", rows * passes,
             std::format("{} on {} devices, gradient_accumulation_steps", key, *devices));
    if (ramps_up) {
      translate_rampup(keys, *devices, rows, passes);
    }
    if (!keys.option("eval.every").empty()) {
      const std::string eval_key = "eval_" + key;
      const bool has_own = keys.real(eval_key, 0) != 0;
      keys.set("eval.batch_size", has_own ? take_rows(keys, eval_key, 0, *devices) : rows,
               has_own ? eval_key : key);
    }
  }
  keys.pass_over(
      "per_device_batch_size_start per_device_batch_size_increment global_rampup_samples",
      "The batch does not grow");
  keys.pass_over("eval_per_device_batch_size", "There is no evaluation");
}

}  // namespace trainer::orbax::maxtext_config
