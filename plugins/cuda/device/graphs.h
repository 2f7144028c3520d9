// Records and replays CUDA graphs.
#pragma once

#include <c10/core/Allocator.h>

#include <trainer/api/tensor/device_queue.h>

namespace trainer::cuda {

/// Captures what `work` queues on the current stream, with its memory from `pool`, and gives what
/// replays it. If that fails it throws, and leaves CUDA fit to go on.
DeviceQueue::Action capture_graph(const DeviceQueue::Action& work, c10::MempoolId_t pool);

}  // namespace trainer::cuda
