// A backend with collectives of its own, which stand in for NCCL's.
#include <chrono>
#include <thread>

#include <trainer/api/error.h>
#include <trainer/api/options.h>
#include <trainer/api/plugin.h>
#include <trainer/sdk/precision/host_backend.h>

#include "launch/channel_groups.h"

namespace trainer::probes {
namespace {

class LinkedBackend final : public sdk::HostBackend, public Collectives {
 public:
  static void declare_options(Options& options) {
    options.declare("connecting", OptionType::choice, "What it does when asked to connect")
        .words({"works", "refuses", "hangs"})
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
