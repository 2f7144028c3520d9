// Limits on the threads and the memory with which a checkpoint is read.
#pragma once

#include <cstddef>

#include <trainer/api/options.h>

namespace trainer::sdk {

/// The limits of the TaskPool that reads a checkpoint's chunks.
struct ReadLimits {
  int threads = 4;
  size_t bytes_in_flight = size_t{1} << 30U;

  /// Declares `read_threads` and `read_megabytes`.
  static void declare_options(Options& options);
  static ReadLimits from(const Options& options);
};

}  // namespace trainer::sdk
