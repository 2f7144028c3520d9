// Writes one .mdl file from the slices that several workers hold.
#pragma once

#include <filesystem>

#include <trainer/sdk/checkpoint/share.h>

namespace trainer::mdl {

/// As CheckpointFormat::write. The other workers leave their slices in the scratch folder, and
/// rank 0 streams those and its own into the one file, holding a slab at a time.
void write_shares(const sdk::Share& share, const std::filesystem::path& path, sdk::Team& team);

}  // namespace trainer::mdl
