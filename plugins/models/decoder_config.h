// What training adds to a DecoderSpec: presets of sizes, initial weights, dropout, balancing and
// activation checkpointing.
#pragma once

#include <cstdint>
#include <optional>

#include <trainer/api/options.h>
#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::models {

enum class Recompute { none, as_needed, cheap, layer };

struct DefaultBatch {
  int64_t sequences = 0;
  int64_t tokens = 0;
};

/// The losses that keep a router's choices spread out.
struct Balancing {
  double aux_loss_weight = 0;
  double z_loss_weight = 0;
  /// The layers' statistics are averaged before the loss is taken, and not their losses.
  bool pools_layers = false;
  /// How far each update moves the bias of the choice.
  double bias_rate = 0;

  bool trains() const { return aux_loss_weight > 0 || z_loss_weight > 0; }
};

struct DecoderConfig : sdk::DecoderSpec {
  static void declare_options(Options& options);
  explicit DecoderConfig(Options& options);

  /// Settles `max_positions`, whose default depends on the data, and refuses longer sequences.
  void resolve_positions(Options& options, int64_t sequence_length);
  /// The standard deviation of the initial weights of a matrix with so many inputs.
  double initial_std(int64_t inputs, double variance_divisor) const;
  /// Refuses sizes that tensor parallelism cannot cut into so many equal parts.
  void check_split(const Options& options, int64_t parts) const;

  /// Empty for `fan_in`, where it depends on the inputs of each matrix.
  std::optional<double> init_std;
  double embedding_std = 0;
  /// Empty if they follow from `init_std`.
  std::optional<double> output_std;
  std::optional<double> mlp_output_std;
  double dropout = 0;
  Balancing balancing;
  /// 0 without multi-token prediction.
  double mtp_loss_weight = 0;
  Recompute recompute = Recompute::none;
  /// Under muP, the widths divided by their base sizes. The ratio of a matrix's inputs divides its
  /// learning rate and the variance of its initial weights.
  double width_ratio = 1;
  double mlp_ratio = 1;
  /// Multiplies the initial query weights, to make up for `score_scale`.
  double query_gain = 1;
  DefaultBatch cpu_batch;
  DefaultBatch gpu_batch;
};

}  // namespace trainer::models
