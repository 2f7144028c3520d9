// The smallest backend: it overrides no op, which makes it the oracle for those that do.
#include <trainer/api/plugin.h>
#include <trainer/sdk/precision/host_backend.h>

namespace trainer {
namespace {

class ReferenceBackend final : public sdk::HostBackend {
 public:
  static void declare_options(Options& /*options*/) {}
  explicit ReferenceBackend(Options& /*options*/) {}
};

}  // namespace
}  // namespace trainer

TRAINER_PLUGIN(registry) {
  registry.add<trainer::ReferenceBackend>("reference", "Every op in plain ATen, on the CPU");
}
