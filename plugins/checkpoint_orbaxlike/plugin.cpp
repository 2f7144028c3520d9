// Orbax checkpoints. The format has four layers, and each uses only the one below it:
//
//   step   a folder with a tree item and Orbax's bookkeeping     step_format, bookkeeping
//   tree   paths to named arrays and strings                     tree_*, seal
//   zarr   an array to chunks under keys                         zarr_*, chunk_*, handover
//   store  keys to bytes in files                                store, *_store, ocdbt_*
//
// maxtext_layout translates the names of a tree, and maxtext_config/ MaxText's configurations.
#include <memory>
#include <string_view>

#include <trainer/api/plugin.h>
#include <trainer/sdk/checkpoint/multi_tier_checkpointer.h>

#include "maxtext_config/sections.h"
#include "step_format.h"

namespace trainer::orbax {
namespace {

template <class Tiers>
class Orbax final : public Tiers, public ConfigImporter {
 public:
  static void declare_options(Options& options) {
    Tiers::declare_options(options);
    FormatOptions::declare(options);
  }

  explicit Orbax(Options& options)
      : Tiers(options, std::make_unique<StepFormat>(FormatOptions::from(options))) {}

  void* query(std::string_view asked) noexcept override {
    return asked == ConfigImporter::id ? static_cast<ConfigImporter*>(this) : Tiers::query(asked);
  }

  std::optional<ImportedConfig> import_config(const ImportRequest& request) const override {
    return maxtext_config::import_yaml(request);
  }
};

}  // namespace
}  // namespace trainer::orbax

TRAINER_PLUGIN(registry) {
  using namespace trainer;
  using Emergency = orbax::Orbax<sdk::EmergencyCheckpointer>;
  registry.add<orbax::Orbax<sdk::PersistentCheckpointer>>(
      "orbax", "Orbax checkpoints with checksums, saved in the background");
  registry.add<Emergency>("emergency",
                          "The orbax format, plus frequent checkpoints on each host's RAM disk");
  registry.add<Emergency>("orbax-emergency", "Another name for emergency");
  registry.add<orbax::Orbax<sdk::MultiTierCheckpointer>>(
      "multitier",
      "Saves only to local storage; a replicator copies each checkpoint to a peer and backs it up");
}
