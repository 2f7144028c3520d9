// Cerebras checkpoints. libhdf5 lays a file out and surveys one, but no element passes through it:
//
//   contents   what a file holds, and where each array lies
//   writing    tree_records, skeleton, writer, seal; shards for several workers
//   reading    the contents come from the seal, or from foreign/; then reader, elements
//   modelzoo/  translates a model, its training state and, in config/, its configuration
#include <memory>

#include <trainer/api/plugin.h>
#include <trainer/api/published_models.h>
#include <trainer/sdk/checkpoint/emergency_checkpointer.h>

#include "file_format.h"
#include "modelzoo/config/parts.h"

namespace trainer::mdl {
namespace {

template <class Tiers>
class Mdl final : public Tiers, public ConfigImporter, public TransformKeeper {
 public:
  static void declare_options(Options& options) {
    Tiers::declare_options(options);
    FileFormat::declare_options(options);
  }

  explicit Mdl(Options& options) : Tiers(options, std::make_unique<FileFormat>(options)) {}

  void* query(std::string_view asked) noexcept override {
    if (asked == TransformKeeper::id) {
      return static_cast<TransformKeeper*>(this);
    }
    return asked == ConfigImporter::id ? static_cast<ConfigImporter*>(this) : Tiers::query(asked);
  }

  Kept kept_in(std::string_view layout) const override {
    return layout == "modelzoo" ? Kept::what_it_can : Kept::nothing;
  }

  std::optional<ImportedConfig> import_config(const ImportRequest& request) const override {
    return modelzoo::import_params(request);
  }
};

}  // namespace
}  // namespace trainer::mdl

TRAINER_PLUGIN(registry) {
  using namespace trainer;
  registry.add<mdl::Mdl<sdk::PersistentCheckpointer>>(
      "mdl", "Cerebras .mdl files with checksums, saved in the background");
  registry.add<mdl::Mdl<sdk::EmergencyCheckpointer>>(
      "mdl-emergency", "The mdl format, plus frequent checkpoints on each host's RAM disk");
}
