// The cuda backend's options. They need no CUDA, so that any build can write their reference.
#pragma once

#include <trainer/api/options.h>

namespace trainer::cuda {

constexpr const char* summary = "Fused kernels and CUDA graphs, on an NVIDIA GPU";

/// The options that AtenBackend reads.
inline void declare_op_options(Options& options) {
  options.declare("graphs", OptionType::boolean, "Capture a step as CUDA graphs, and replay them")
      .by_default(true)
      .on_resume(OnResume::harmless);
  options.declare("kernels", OptionType::boolean, "Use our fused kernels in addition to LibTorch's")
      .by_default(true)
      .affects_rounding();
  options
      .declare("tune", OptionType::boolean,
               "Time cuBLASLt's algorithms, and use the fastest for each matmul")
      .by_default(true)
      .affects_rounding();
  options.declare("tf32", OptionType::boolean, "Let fp32 matmuls round their inputs to TF32")
      .by_default(false)
      .affects_rounding();
  options
      .declare("attention_dropout", OptionType::choice,
               "Attention dropout: exact gives the same masks as every other backend, library is "
               "faster, and auto chooses by size")
      .words({"auto", "exact", "library"})
      .by_default("auto");
  options
      .declare("fp8_min_width", OptionType::integer,
               "Layers with fewer inputs or outputs than this do not use fp8, since they gain "
               "nothing from it")
      .by_default(1024)
      .at_least(0)
      .affects_rounding();
}

inline void declare_gpu_options(Options& options) {
  declare_op_options(options);
  options
      .declare("collectives", OptionType::choice,
               "How workers exchange tensors; gloo is slow, but lets them share a GPU")
      .words({"nccl", "gloo"})
      .by_default("nccl");
}

}  // namespace trainer::cuda
