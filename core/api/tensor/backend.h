// The interface of a backend, which owns the device, the precision and fast versions of ops.
#pragma once

#include <cstddef>
#include <functional>

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <trainer/api/component.h>
#include <trainer/api/state.h>
#include <trainer/api/tensor/matmul_precision.h>

namespace trainer {

class OpTable;

/// How well a backend supports one precision on this machine.
enum class Support { none, slow, native };

struct BackendSetup {
  /// The precision of matmuls. Masters, gradients and the residual stream are fp32.
  at::ScalarType dtype = at::kFloat;
  /// The host has already set this for LibTorch.
  int threads = 1;
  /// Where the backend registers its overrides.
  OpTable* ops = nullptr;
  /// Whether equal inputs must give equal bits, even at a cost in speed.
  bool deterministic = false;
  /// What the forward and backward passes of training will ask for.
  MatmulPrecision matmul;
};

/// The sizes of a worker's forward and backward passes, for the memory plan.
struct Workload {
  at::ScalarType dtype = at::kFloat;
  /// The largest number of weights that have compute copies at one time.
  int64_t multiplied_weights = 0;
  /// The tokens in a micro-batch.
  int64_t tokens = 0;
  /// The number of logits for each token on this worker.
  int64_t vocabulary = 0;
  /// Whether the run generates text, one token at a time after the prompt.
  bool generates = false;
  /// The largest number of weights that have an 8-bit copy at one time, times their copies: one for
  /// the backward pass, and one for a forward pass that is quantized too.
  int64_t quantized_weights = 0;
};

class Backend : public Component {
 public:
  static constexpr Kind kind = Kind::backend;

  virtual c10::Device device() const = 0;
  virtual Support support(at::ScalarType dtype) const = 0;

  /// Called once, before any tensor is allocated. Throws a Refusal if it cannot run here.
  virtual void start(const BackendSetup& setup) = 0;

  /// Runs a forward pass so that plain ATen calls in it take the run's precision.
  virtual void autocast(const std::function<void()>& forward) = 0;

  virtual DeviceMemory& memory() = 0;
  /// The memory that is still free on the device, within any container's limit.
  virtual size_t available_bytes() const = 0;
  /// For the memory plan: its compute copies, and its ops' temporary buffers.
  virtual size_t working_bytes(const Workload& /*workload*/) const { return 0; }

  /// For an 8-bit format. The ops' references emulate each, slowly, on any backend.
  virtual Support matmul_support(MatmulFormat /*format*/) const { return Support::slow; }
};

}  // namespace trainer
