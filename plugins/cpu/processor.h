// Finds the processor's instruction sets. It asks oneDNN, so ONEDNN_MAX_CPU_ISA caps our kernels
// too.
#pragma once

#include "kernels/kernels.h"

namespace trainer::cpu {

struct Processor {
  const Kernels* kernels = &portable::kernels;
  /// oneDNN has bf16 matmuls here, if only emulated ones.
  bool avx512 = false;
  bool bf16_instructions = false;
  /// In the width of `kernels`.
  bool vnni = false;
  /// AMX, which only oneDNN uses.
  bool matrix_unit = false;

  static Processor detect();
};

}  // namespace trainer::cpu
