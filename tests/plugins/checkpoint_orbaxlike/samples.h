// States and checkpoints for the tests of this plugin.
#pragma once

#include <filesystem>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "dice.h"
#include "step_format.h"
#include "storage_testing.h"

namespace trainer::testing {

/// A path within the unpacked archives of tests/fixtures/orbax. Do not change what is there.
inline std::filesystem::path golden(std::string_view relative) {
  return std::filesystem::path(TRAINER_ORBAX_SAMPLES) / relative;
}

/// The default first.
inline std::vector<orbax::Variant> all_variants() {
  std::vector<orbax::Variant> variants;
  for (const bool compressed : {false, true}) {
    for (const bool use_ocdbt : {true, false}) {
      for (const bool use_zarr3 : {true, false}) {
        variants.push_back({use_ocdbt, use_zarr3, compressed});
      }
    }
  }
  return variants;
}

inline std::string toml_for(const orbax::Variant& variant) {
  return std::format("use_ocdbt = {}\nuse_zarr3 = {}\ncompression = '{}'\n", variant.use_ocdbt,
                     variant.use_zarr3, variant.compressed ? "zstd" : "none");
}

/// As one worker, and with no commit.
inline void write_step(const StateTree& state, const std::filesystem::path& step,
                       const orbax::Variant& variant = {}) {
  sdk::Team alone;
  orbax::StepFormat({.variant = variant}).write(sdk::share_of(state, alone), step, alone);
}

}  // namespace trainer::testing
