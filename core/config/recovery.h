// What the options say about recovering from divergence and from lost workers.
#pragma once

#include <cstddef>

#include "config/configuration.h"

namespace trainer {

inline bool rolls_back(const Options& run) {
  return run.is("on_divergence", "rollback");
}

/// How many snapshots of its state the run keeps in memory.
inline size_t snapshots_kept(Configuration& configuration) {
  if (rolls_back(configuration.core("run"))) {
    return 2;  // The latest may be ruined already.
  }
  return configuration.core("elastic").boolean("enabled") ? 1 : 0;
}

}  // namespace trainer
