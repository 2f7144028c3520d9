#include "../checkpointers/under_test.h"

#include "samples.h"

namespace trainer::testing {

const UnderTest& under_test() {
  static const mdl::FileFormat format;
  static const UnderTest plugin{.checkpointer = "mdl",
                                .with_local_tier = "mdl-emergency",
                                .format = &format,
                                .ways_of_writing = {""},
                                .vital_files = {"", ""},
                                .is_data_of =
                                    [](int rank, const std::filesystem::path& path) {
                                      return path.filename() == "shard." + std::to_string(rank);
                                    },
                                .phases = {"slices.2", "shard.1", ".mdl.tmp", "checkpoints"},
                                .impossible_key = "weight/below",
                                .foreign_samples = {golden("gpt2_v05"), golden("gpt2_torchzip")}};
  return plugin;
}

}  // namespace trainer::testing
