// A backend with collectives of its own, which stand in for NCCL's.
#include <chrono>
#include <thread>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/options.h>
#include <trainer/api/plugin.h>
#include <trainer/sdk/precision/host_backend.h>

#include "world/channel_groups.h"

namespace trainer::probes {
namespace {

/// Like NCCL when a GPU hangs: the host queues work without a hitch, and only the watchdog knows.
class StalledCollectives final : public c10d::Backend {
 public:
  using c10d::Backend::Backend;

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& /*tensors*/,
                                           const c10d::AllreduceOptions& /*options*/) override {
    return c10::make_intrusive<Queued>();
  }

  c10d::ErrorType getError() override { return c10d::ErrorType::TIMEOUT; }

 private:
  struct Queued final : c10d::Work {
    bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
  };
};

class LinkedBackend final : public sdk::HostBackend, public Collectives {
 public:
  static void declare_options(Options& options) {
    options.declare("connecting", OptionType::choice, "What it does when asked to connect")
        .words({"works", "refuses", "hangs", "stalls"})
        .by_default("works");
  }

  explicit LinkedBackend(Options& options) : options_(options) {}

  void* query(std::string_view asked) noexcept override {
    return asked == Collectives::id ? static_cast<Collectives*>(this) : nullptr;
  }

  void place(int /*local_rank*/, int /*local_workers*/) override {}

  c10::intrusive_ptr<c10d::Backend> connect(const GroupSetup& setup) override {
    if (options_.is("connecting", "refuses")) {
      throw Refusal("nothing may listen on " + std::string(setup.network_interface));
    }
    if (options_.is("connecting", "hangs")) {
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
    if (options_.is("connecting", "stalls")) {
      return c10::make_intrusive<StalledCollectives>(setup.rank, setup.size);
    }
    return connect_gloo(setup, loopback);
  }

 private:
  const Options& options_;
};

}  // namespace
}  // namespace trainer::probes

TRAINER_PLUGIN(registry) {
  registry.add<trainer::probes::LinkedBackend>("linked", "Has collectives of its own");
}
