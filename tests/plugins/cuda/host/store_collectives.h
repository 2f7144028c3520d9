// Stands in for NCCL, with the key-value store as its network. Like NCCL it can be recorded, and
// then all workers must replay the same recording.
#pragma once

#include <trainer/api/tensor/collectives.h>

namespace trainer::cuda {

c10::intrusive_ptr<c10d::Backend> connect_through_store(const GroupSetup& setup);

}  // namespace trainer::cuda
