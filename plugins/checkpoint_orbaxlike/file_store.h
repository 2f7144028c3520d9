// The store of a tree without OCDBT: a key is the path of a file.
#pragma once

#include <filesystem>
#include <memory>

#include <trainer/sdk/checkpoint/team.h>

#include "store.h"

namespace trainer::orbax::file_store {

std::unique_ptr<StoreReader> open(const std::filesystem::path& folder);
std::unique_ptr<StoreWriter> create(const std::filesystem::path& folder, sdk::Team& team);

}  // namespace trainer::orbax::file_store
