// What our decoder computes: the middle between its options and a config.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/layers/multipliers.h>

namespace trainer::hf {

// The limits of the decoder's own options.
constexpr int64_t most_of_a_count = 1 << 12;
constexpr int64_t most_of_an_extent = 1 << 22;

struct RopeScaling {
  /// "linear" or "llama3"; the last three fields are only for that.
  std::string type;
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_max_positions = 8192;
};

struct Decoder {
  /// Throws a Refusal that names an option which is missing, or unknown here.
  static Decoder from_options(const OptionValues& options);
  /// Without dropout and muP, which no config.json gives.
  OptionValues options() const;

  bool is_llama = true;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t mlp_width = 0;
  int64_t vocab_size = 0;
  int64_t max_positions = 0;
  bool qkv_bias = false;
  bool other_biases = false;
  bool is_tied = false;
  bool qk_norm = false;
  /// Under our name.
  std::string activation;
  double norm_eps = 0;
  double rope_theta = 0;
  std::optional<RopeScaling> rope_scaling;
  std::optional<int64_t> sliding_window;
  std::optional<double> dropout;
  sdk::Multipliers multipliers;
};

/// Throws a Refusal: no Hugging Face model can be written, for this reason.
[[noreturn]] void refuse_export(const std::string& cause);

}  // namespace trainer::hf
