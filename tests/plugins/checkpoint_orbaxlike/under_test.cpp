#include "../checkpointers/under_test.h"

#include "samples.h"

namespace trainer::testing {

const UnderTest& under_test() {
  static const orbax::StepFormat format;
  static const UnderTest plugin{
      .checkpointer = "orbax",
      .with_local_tier = "emergency",
      .format = &format,
      // Between them, these two reach every call that any variant makes.
      .ways_of_writing = {toml_for({}), toml_for({.use_ocdbt = false, .use_zarr3 = false})},
      .vital_files = {"items/ocdbt.process_0/d/data0", "items/manifest.ocdbt"},
      .is_data_of =
          [](int rank, const std::filesystem::path& path) {
            return path.string().ends_with(std::format("ocdbt.process_{}/d/data0", rank));
          },
      .phases = {"slices.2", "/_METADATA", "handover.1", "data0", "records.1", "index",
                 "checkpoints"},
      .impossible_key = "a/b",
      .foreign_samples = {golden("awkward/0"), golden("deep_btree/3")}};
  return plugin;
}

}  // namespace trainer::testing
