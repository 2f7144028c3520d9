#include "nccl_group.h"

#include <cstdlib>
#include <format>
#include <vector>

#include <ATen/ops/zeros.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include <trainer/api/error.h>

namespace trainer::cuda {
namespace {

// Every member refuses, since one that went on would wait inside NCCL for the others.
void refuse_shared_gpus(const GroupSetup& setup, const std::string& gpu_id) {
  c10d::Store& store = **setup.store;
  // NCCL takes workers that differ in this variable to be on different hosts.
  const char* host = std::getenv("NCCL_HOSTID");
  if (store.add(std::format("gpu/{}/{}", host != nullptr ? host : "", gpu_id), 1) > 1) {
    store.add("shared", 1);
  }
  if (store.add("checked", 1) == setup.size) {
    store.add("all checked", 1);
  }
  store.wait({"all checked"});
  if (store.check({"shared"})) {
    throw Refusal(
        "two workers have the same GPU, which NCCL does not allow. Start one worker for each GPU, "
        "or set backend.collectives=gloo, which is slow");
  }
}

// Left to itself, NCCL would listen on an outer interface even for one host. The user's choice
// wins.
void choose_interface(std::string_view name) {
  if (!name.empty()) {
    ::setenv("NCCL_SOCKET_IFNAME", std::format("={}", name).c_str(), /*replace=*/0);
  }
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> connect_nccl(const GroupSetup& setup, c10::Device device,
                                               const std::string& gpu_id) {
  refuse_shared_gpus(setup, gpu_id);
  choose_interface(setup.network_interface);
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = setup.timeout;
  const auto group =
      c10::make_intrusive<c10d::ProcessGroupNCCL>(*setup.store, setup.rank, setup.size, options);
  // Connecting eagerly instead would put every pair's messages into one queue.
  std::vector<at::Tensor> first{at::zeros({1}, at::device(device))};
  group->allreduce(first)->wait();
  return group;
}

}  // namespace trainer::cuda
