// Tests a checkpoint folder at start-up, so that a problem shows before the first save.
#pragma once

#include <cstddef>
#include <filesystem>

#include <trainer/sdk/checkpoint/format.h>
#include <trainer/sdk/checkpoint/team.h>

namespace trainer::sdk {

/// Throws a Refusal unless this process may write a file of more than `bytes`.
void check_file_size_limit(const std::filesystem::path& folder, size_t bytes);

/// Throws a Refusal unless the folder's disk has room for more than `bytes`, once `freed` are gone.
/// `option` is the one that names the folder.
void check_room(const std::filesystem::path& folder, size_t freed, size_t bytes,
                std::string_view option);

/// Every worker writes to the team's scratch folder, which lies in `folder`, after finding there
/// what rank 0 wrote. Throws a Refusal or a FileError. The caller removes the scratch folder.
void probe_writing(const std::filesystem::path& folder, Team& team);

/// Writes a checkpoint of one number into `scratch`, which exists, and commits it there. Throws a
/// Refusal or a FileError.
void probe_commit(const std::filesystem::path& folder, const std::filesystem::path& scratch,
                  const CheckpointFormat& format);

}  // namespace trainer::sdk
