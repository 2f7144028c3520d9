// Finds a GPU and its properties.
#pragma once

#include <string>

namespace trainer::cuda {

struct Gpu {
  std::string name;
  int major = 0;
  int minor = 0;
  /// Identifies this GPU, in every process alike.
  std::string id;

  /// `index` counts the visible GPUs. Throws a Refusal with the reason if that one cannot be used.
  static Gpu find(int index);
};

}  // namespace trainer::cuda
