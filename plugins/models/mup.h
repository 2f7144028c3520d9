// The maximal update parametrisation, as Model Zoo defines it: what lets a rate that was tuned on a
// narrow model serve a wide one.
#pragma once

#include <cstdint>

#include <trainer/api/options.h>

namespace trainer::models {

/// Without `[model.mup]` it changes nothing.
struct Mup {
  static void declare_options(Options& options);
  static Mup resolve(Options& options, int64_t width, int64_t mlp_width);

  /// Over their base sizes. A matrix's rate is divided by that of its inputs, and its initial
  /// weights by the root.
  double width_ratio = 1;
  double mlp_ratio = 1;
};

}  // namespace trainer::models
