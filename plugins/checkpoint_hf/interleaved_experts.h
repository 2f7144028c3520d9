// gpt-oss stores the gate and the value of each hidden channel side by side, and unless its experts
// are in MXFP4, their matrices as [inputs, outputs]. These views turn that into the stacks of the
// other families, and back. All other tensors stay as they are, and `source` must outlive the view.
#pragma once

#include <memory>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::hf {

std::unique_ptr<CheckpointReader> with_plain_stacks(CheckpointReader& source, bool is_transposed);
std::unique_ptr<CheckpointReader> with_interleaved_stacks(CheckpointReader& source);

}  // namespace trainer::hf
