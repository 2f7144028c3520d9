#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <trainer/api/export.h>
#include <trainer/api/options.h>

namespace trainer::sdk {

/// Which of a run's checkpoints a tier keeps. It goes by step numbers, never by file times.
struct TRAINER_API Retention {
  /// At least 1; nothing to keep all.
  std::optional<int64_t> latest;

  /// `keep`.
  static void declare_options(Options& options);
  static Retention from(const Options& options);

  bool keeps_all() const { return !latest; }
  /// Those of `steps` that may go, oldest first.
  std::vector<int64_t> expired(std::vector<int64_t> steps) const;
};

}  // namespace trainer::sdk
