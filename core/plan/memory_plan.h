// What memory one worker will need, in bytes, and whether that fits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <trainer/api/options.h>

#include "observe/events.h"

namespace trainer {

struct MemoryPlan {
  /// Whether the backend's device is the host, and shares its memory.
  bool is_on_host = true;
  /// Without training no activations are kept, so a sequence needs far less than `per_sequence`.
  bool trains = true;
  /// This worker's share of what is free.
  size_t device_available = 0;
  size_t host_available = 0;
  /// The plan is for a device elsewhere, so nothing is known of its host's memory.
  bool is_host_unknown = false;
  /// What `ulimit -v` or `ulimit -d` leaves to this process, whatever the others take.
  std::optional<size_t> address_space;

  // These amounts are on the device.
  size_t weights = 0;
  /// The weights of a teacher or a reference model.
  size_t other_models = 0;
  size_t gradients = 0;
  /// This includes the state of transforms.
  size_t optimizer = 0;
  /// Gathered, rounded and 16-bit weights, and the logits.
  size_t working = 0;
  /// The batches of the steps that are under way or prefetched.
  size_t batches = 0;
  /// An estimate of the activations of one sequence of a micro-batch.
  size_t per_sequence = 0;
  int64_t micro_batch_size = 0;
  size_t per_eval_sequence = 0;
  int64_t eval_micro_batch_size = 0;
  /// The KV cache of an objective that generates.
  size_t cache = 0;
  /// Under activation checkpointing.
  int64_t recomputed_blocks = 0;

  // These amounts are on the host.
  size_t offloaded = 0;
  size_t snapshots = 0;
  size_t staging = 0;
  size_t ram_disk = 0;
  /// The memory that the process has taken already.
  size_t program = 0;

  /// What the components advise if the run does not fit.
  std::map<RunProblem, std::string> advice;

  /// Returns the activations of training, of an evaluation or of sampling, whichever needs most.
  size_t activations() const;
  /// All that competes with the activations.
  size_t without_activations() const;
  /// What a peak is to be compared with: the process's resident memory, or else the device's.
  size_t expected_peak() const;

  /// Lowers what is available on the host to `address_space`.
  void keep_within_address_space();
  /// Adds what other workers on this host leave unused of their shares, if their needs differ.
  void take_what_is_left(std::span<const size_t> needs_of_others);
  size_t needed() const { return without_activations() + activations(); }
  /// Whether it fits on the device even if the estimates are somewhat too low.
  bool fits_beyond_doubt() const;
  /// Whether it fits on the device and on the host.
  bool fits() const;

  /// How many of `batch` sequences fit in `share` of the device's free memory; at least 1.
  int64_t sequences_that_fit(double share, int64_t batch) const;

  /// Refuses a run that cannot fit, and warns of one that may not. If `is_lenient`, a run is
  /// refused only if its state cannot fit. `further_advice` ends the remedy for that.
  void check(bool is_lenient, std::string_view further_advice =
                                  ". `trainer check --memory` looks for settings that fit") const;

  std::string describe() const;
  Fields fields() const;
};

}  // namespace trainer
