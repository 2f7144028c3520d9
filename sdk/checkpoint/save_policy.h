#pragma once

#include <cstdint>
#include <optional>

#include <trainer/api/checkpointer.h>
#include <trainer/api/options.h>

namespace trainer::sdk {

/// When a tier saves. Both periods are absolute, so a restart shifts neither.
struct TRAINER_API SavePolicy {
  /// 0 for none.
  int64_t every = 0;
  std::optional<double> every_seconds;
  bool at_start = false;
  bool at_end = true;

  /// `every`, `every_seconds`, `initial` and `final`.
  static void declare_options(Options& options);
  static SavePolicy from(Options& options);

  /// `unsaved_seconds` is the time since the last commit.
  bool wants(const SaveMoment& moment, double unsaved_seconds) const;
};

}  // namespace trainer::sdk
