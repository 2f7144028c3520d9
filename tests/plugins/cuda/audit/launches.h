// Stand-ins that compute nothing, and enter each launch in the Ledger.
#pragma once

#include <cstdint>

#include "kernels/kernels.h"
#include "ops/documents.h"

namespace trainer::cuda {

Kernels listed_kernels();

/// From now on, lists each of ATen's calls on meta tensors that this thread makes.
void list_aten_calls();

/// Takes the place of LibTorch's fused attention. The documents' real lengths are on the device, so
/// they all count as `document_tokens` long, or if that is 0 as long as they may be.
void list_attention(int64_t document_tokens);
at::Tensor listed_documents(const Documents& documents);

}  // namespace trainer::cuda
