// The decoder's options, and the presets that fill in what the user leaves out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/options.h>
#include <trainer/sdk/layers/multipliers.h>

#include "mup.h"

namespace trainer::models {

enum class Architecture { gpt2, llama };
enum class Recompute { none, cheap, layer };

struct DefaultBatch {
  int64_t rows = 0;
  int64_t tokens = 0;
};

struct DecoderConfig {
  static void declare_options(Options& options);
  explicit DecoderConfig(Options& options);

  bool is_llama() const { return architecture == Architecture::llama; }
  /// Settles `max_positions`, whose default depends on the data, and refuses rows that are too
  /// long.
  int64_t resolve_positions(Options& options, int64_t sequence_length) const;
  /// Of the initial weights of a matrix.
  double deviation(int64_t inputs, double variance_divisor) const;
  /// Refuses sizes that tensor parallelism cannot cut into so many equal parts.
  void check_split(const Options& options, int64_t parts) const;

  Architecture architecture = Architecture::gpt2;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t mlp_width = 0;
  int64_t vocab_size = 0;
  bool qkv_bias = false;
  bool other_biases = false;
  bool tie_embeddings = false;
  bool qk_norm = false;
  std::string activation;
  double norm_eps = 0;
  /// Empty where positions are learned.
  std::vector<double> rotary_frequencies;
  /// Nothing where each matrix goes by its inputs.
  std::optional<double> init_std;
  double embedding_std = 0;
  /// Nothing where it follows from `init_std`.
  std::optional<double> output_std;
  std::optional<double> mlp_output_std;
  double dropout = 0;
  Recompute recompute = Recompute::none;
  Mup mup;
  sdk::Multipliers scales;
  /// Of the initial queries.
  double query_gain = 1;
  DefaultBatch cpu_batch;
  DefaultBatch gpu_batch;
};

}  // namespace trainer::models
