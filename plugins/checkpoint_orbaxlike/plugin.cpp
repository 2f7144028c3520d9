// Orbax checkpoints. The format has four layers, and each uses only the one below it:
//
//   step   a folder with a tree item and Orbax's bookkeeping     step_format, bookkeeping
//   tree   paths to named arrays and strings                     tree_*
//   zarr   an array to chunks under keys                         zarr_*, chunk_plan, handover
//   store  keys to bytes in files                                store, ocdbt_*
#include <memory>

#include <trainer/api/plugin.h>
#include <trainer/sdk/checkpoint/persistent_checkpointer.h>

#include "step_format.h"

namespace trainer::orbax {
namespace {

class OrbaxCheckpointer final : public sdk::PersistentCheckpointer {
 public:
  explicit OrbaxCheckpointer(Options& options)
      : PersistentCheckpointer(options, std::make_unique<StepFormat>()) {}
};

}  // namespace
}  // namespace trainer::orbax

TRAINER_PLUGIN(registry) {
  registry.add<trainer::orbax::OrbaxCheckpointer>(
      "orbax", "Orbax checkpoints (OCDBT, Zarr 3) with checksums, saved in the background");
}
