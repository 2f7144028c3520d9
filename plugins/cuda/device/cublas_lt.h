// cuBLASLt's algorithms for a matmul, with its epilogues for the bias and GELU.
#pragma once

#include <memory>

#include "../ops/matmul.h"

namespace trainer::cuda {

/// For the current GPU. It makes no call to CUDA until it is used.
std::unique_ptr<MatmulAlgorithms> cublas_lt_algorithms();

}  // namespace trainer::cuda
