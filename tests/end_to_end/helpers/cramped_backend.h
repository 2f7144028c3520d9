#pragma once

#include <cstddef>

#include <trainer/api/options.h>
#include <trainer/sdk/precision/host_backend.h>

namespace trainer::probes {

/// Reports as much free memory as it is told to.
class CrampedBackend final : public sdk::HostBackend {
 public:
  static void declare_options(Options& options) {
    options.declare("memory", OptionType::integer, "In bytes").on_resume(OnResume::harmless);
  }

  explicit CrampedBackend(Options& options) : memory_(options.integer("memory")) {}

  size_t available_bytes() const override { return memory_; }

 private:
  size_t memory_;
};

}  // namespace trainer::probes
