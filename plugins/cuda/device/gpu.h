#pragma once

#include <string>

namespace trainer::cuda {

struct Gpu {
  std::string name;
  int major = 0;
  int minor = 0;
  /// The same in every process, and on no other GPU.
  std::string id;

  /// Among those that the process may see. Throws a Refusal with the reason if it cannot use one.
  static Gpu find(int index);
};

}  // namespace trainer::cuda
