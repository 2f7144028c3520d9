// Connects workers by NCCL.
#pragma once

#include <string>

#include <c10/core/Device.h>

#include <trainer/api/tensor/collectives.h>

namespace trainer::cuda {

/// Returns once the group is connected. Throws a Refusal if two members have the same `gpu_id`.
c10::intrusive_ptr<c10d::Backend> connect_nccl(const GroupSetup& setup, c10::Device device,
                                               const std::string& gpu_id);

}  // namespace trainer::cuda
