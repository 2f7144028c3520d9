#include "aten_backend.h"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <trainer/api/log.h>
#include <trainer/sdk/precision/autocast.h>
#include <trainer/sdk/precision/gpu_memory.h>

#include "start_up_check.h"

namespace trainer::cuda {
namespace {

at::Tensor bytes_at(const void* data, size_t size, c10::Device device) {
  return at::from_blob(const_cast<void*>(data), {static_cast<int64_t>(size)},
                       at::device(device).dtype(at::kByte));
}

int64_t most_exact_dropout_scores(const Options& options) {
  if (options.is("attention_dropout", "auto")) {
    return int64_t{1} << 25U;
  }
  return options.is("attention_dropout", "exact") ? INT64_MAX : 0;
}

}  // namespace

AtenBackend::AtenBackend(const Options& options, Engine engine, std::unique_ptr<MatmulTuner> tuner)
    : options_(options), engine_(std::move(engine)), tuner_(std::move(tuner)) {}

void AtenBackend::start(const BackendSetup& setup) {
  dtype_ = setup.dtype;
  matmul_ = setup.matmul;
  if (!matmul_.quantizes()) {
    options_.warn_of_no_effect("fp8_min_width", "unless precision.matmul is fp8");
  } else if (!options_.boolean("kernels")) {
    options_.refuse("kernels", "precision.matmul = fp8 needs them; leave out one of the two");
  }
  at::Context& context = at::globalContext();
  context.setDeterministicAlgorithms(setup.deterministic, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  // Handing each block's backward pass to autograd's own thread would only cost time.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);

  // The check goes without TF32, which is too coarse for it, and cuDNN, which is slow to plan.
  context.setAllowTF32CuBLAS(false);
  engine_.parts = choose_parts(engine_);
  context.setAllowTF32CuBLAS(options_.boolean("tf32"));
  engine_.least_fp8_width = options_.integer("fp8_min_width");
  engine_.may_use_cudnn = !setup.deterministic;
  engine_.most_exact_dropout_scores = most_exact_dropout_scores(options_);
  // A choice by the clock could differ between two runs, and with it their bits.
  engine_.tuner = options_.boolean("tune") && !setup.deterministic ? tuner_.get() : nullptr;
  provide_all(*setup.ops, engine_);
}

std::set<Part> AtenBackend::choose_parts(const Engine& engine) const {
  return check_parts(engine, {.device = device(), .dtype = dtype_, .matmul = matmul_},
                     options_.boolean("kernels"));
}

size_t AtenBackend::working_bytes(const Workload& workload) const {
  return sdk::gpu_working_bytes(workload);
}

void AtenBackend::autocast(const std::function<void()>& forward) {
  // This holds for the backward pass too. The shapes of evaluation and generation seldom repeat.
  if (tuner_) {
    tuner_->allow_measuring(c10::GradMode::is_enabled() && !is_recording_);
  }
  sdk::run_autocast(device().type(), dtype_, forward);
}

DeviceQueue::Action AtenBackend::record(const Action& work) {
  if (!options_.boolean("graphs")) {
    return {};
  }
  if (engine_.why_unrecordable != nullptr) {
    log::info(std::string("steps run without graphs, since ") + engine_.why_unrecordable);
    return {};
  }
  is_recording_ = true;
  const auto stop = c10::make_scope_exit([this] { is_recording_ = false; });
  std::string reason;
  try {
    return capture(work);
  } catch (const c10::Error& error) {
    reason = error.what_without_backtrace();
  } catch (const std::exception& error) {
    reason = error.what();
  }
  log::warning("the graph capture failed, so steps run without graphs: " + reason);
  return {};
}

void AtenBackend::to_host(const void* source, std::span<std::byte> destination) {
  // Any other copy to the host, such as a step's loss, queues behind the piece under way.
  constexpr int64_t piece = int64_t{16} << 20U;
  beside_training([&] {
    const at::Tensor from = bytes_at(source, destination.size(), device());
    const at::Tensor to = bytes_at(destination.data(), destination.size(), c10::kCPU);
    for (int64_t first = 0; first < from.numel(); first += piece) {
      to.slice(0, first, first + piece).copy_(from.slice(0, first, first + piece));
    }
  });
}

// On the training stream, where whatever allocated the array may still be filling it.
void AtenBackend::from_host(std::span<const std::byte> source, void* destination) {
  bytes_at(destination, source.size(), device())
      .copy_(bytes_at(source.data(), source.size(), c10::kCPU));
}

}  // namespace trainer::cuda
