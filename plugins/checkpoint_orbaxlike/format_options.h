// The options of the Orbax format, and those of MaxText's layout.
#pragma once

#include <array>
#include <optional>
#include <utility>

#include <trainer/api/options.h>
#include <trainer/sdk/checkpoint/read_limits.h>

namespace trainer::orbax {

/// How a tree is written. A reader detects the variant from the files.
struct Variant {
  bool use_ocdbt = true;
  bool use_zarr3 = true;
  bool compressed = false;
};

/// What a MaxText checkpoint does not record of its model. Each is empty unless it is stated.
struct MaxTextConventions {
  /// Rotary positions turn neighbouring elements of a head, and not one from each half.
  std::optional<bool> rotates_pairs;
  /// With tied embeddings, the logits are divided by the root of the width.
  std::optional<bool> scales_logits;
  /// An export is refused if MaxText would scale its rotary positions otherwise.
  bool checks_scaling = true;
};

/// The options under `model.rope_scaling` for which MaxText has no keys.
constexpr std::array<std::pair<const char*, int>, 4> llama3_scaling{
    {{"factor", 8},
     {"low_freq_factor", 1},
     {"high_freq_factor", 4},
     {"original_max_positions", 8192}}};

struct FormatOptions {
  Variant variant;
  sdk::ReadLimits reading;
  MaxTextConventions maxtext;

  static void declare(Options& options);
  static FormatOptions from(const Options& options);
};

}  // namespace trainer::orbax
