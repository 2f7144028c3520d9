#include "graphs.h"

#include <exception>
#include <memory>
#include <vector>

#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <trainer/api/log.h>

namespace trainer::cuda {
namespace {

using Graph = at::cuda::CUDAGraph;

// In the default mode, the threads that read rows and save checkpoints would break the capture.
constexpr cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal;

void attempt(const DeviceQueue::Action& repair) {
  try {
    repair();
  } catch (const std::exception& error) {
    log::debug(error.what());
  }
  (void)cudaGetLastError();
}

void recover(const std::shared_ptr<Graph>& graph, c10::MempoolId_t pool) {
  // An ending that fails leaves the allocator pointing at the graph, which must then never go.
  static auto* const abandoned = new std::vector<std::shared_ptr<Graph>>;
  abandoned->push_back(graph);
  attempt([&] { graph->capture_end(); });
  // One of these two frees the capture's memory: the first if the ending failed, else the second.
  attempt([&] {
    c10::cuda::CUDACachingAllocator::endAllocateToPool(c10::cuda::current_device(), pool);
    c10::cuda::CUDACachingAllocator::releasePool(c10::cuda::current_device(), pool);
  });
  attempt([&] { graph->reset(); });
  // The random generator believes that it is being captured until some capture ends well.
  attempt([] {
    const at::Tensor scratch = at::zeros({1}, at::kCUDA);
    Graph trivial;
    trivial.capture_begin({0, 0}, mode);
    scratch.add_(1);
    trivial.capture_end();
  });
}

}  // namespace

DeviceQueue::Action capture_graph(const DeviceQueue::Action& work, c10::MempoolId_t pool) {
  // A graph cannot use the memory that the step before it has left in the cache.
  c10::cuda::getCurrentCUDAStream().synchronize();
  c10::cuda::CUDACachingAllocator::emptyCache();

  const auto graph = std::make_shared<Graph>();
  try {
    graph->capture_begin(pool, mode);
    work();
    graph->capture_end();
  } catch (...) {
    recover(graph, pool);
    throw;
  }
  return [graph] { graph->replay(); };
}

}  // namespace trainer::cuda
