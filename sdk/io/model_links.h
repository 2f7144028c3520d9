// Which links in a model's folder are followed. The folder may come from a stranger, and what is
// read from it ends up in runs and exports.
#pragma once

#include <filesystem>

namespace trainer::sdk {

/// The folder in which Hugging Face's tools keep what they download, by the environment.
std::filesystem::path hub_cache_folder();

/// Whether `folder` is `CACHE/models--NAME/snapshots/COMMIT`, in any cache.
bool is_hub_snapshot(const std::filesystem::path& folder);

/// Whether `file` is a link that leads neither to a place in `folder` nor to the blobs of a hub
/// cache: a repository's, or those that the cache of the link's own snapshot shares among its
/// repositories. False for a broken link, so that opening it can say what is wrong.
bool leads_out_of_model(const std::filesystem::path& file, const std::filesystem::path& folder);

}  // namespace trainer::sdk
