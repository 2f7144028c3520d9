#include <trainer/sdk/io/model_links.h>

#include <array>
#include <cstdlib>
#include <string>
#include <utility>

#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

bool is_hub_repository(const fs::path& folder) {
  return folder.filename().string().starts_with("models--");
}

/// A `blobs` that is itself a link could lead anywhere, so it is not followed.
bool is_shared_blob(const fs::path& real, const fs::path& real_folder_of_link) {
  for (fs::path above = real_folder_of_link; above.has_relative_path();
       above = above.parent_path()) {
    if (is_hub_snapshot(above)) {
      const fs::path cache = above.parent_path().parent_path().parent_path();
      return real.string().starts_with((cache / "blobs" / "").string());
    }
  }
  return false;
}

}  // namespace

fs::path hub_cache_folder() {
  constexpr std::array<std::pair<const char*, const char*>, 4> places{
      {{"HF_HUB_CACHE", ""},
       {"HUGGINGFACE_HUB_CACHE", ""},
       {"HF_HOME", "/hub"},
       {"XDG_CACHE_HOME", "/huggingface/hub"}}};
  for (const auto& [variable, below] : places) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') {
      return absolute_path(std::string(value) + below);
    }
  }
  return absolute_path("~/.cache/huggingface/hub");
}

bool is_hub_snapshot(const fs::path& folder) {
  return folder.parent_path().filename() == "snapshots" &&
         is_hub_repository(folder.parent_path().parent_path());
}

bool leads_out_of_model(const fs::path& file, const fs::path& folder) {
  std::error_code failure;
  const fs::path real = fs::canonical(file, failure);
  if (failure || is_inside(real, folder) || is_inside(real, hub_cache_folder() / "blobs") ||
      (real.parent_path().filename() == "blobs" &&
       is_hub_repository(real.parent_path().parent_path()))) {
    return false;
  }
  // People link to a snapshot's files, so the snapshot may be further along.
  for (fs::path link = fs::absolute(file); fs::is_symlink(link, failure);) {
    const fs::path place = fs::canonical(link.parent_path(), failure);
    if (is_shared_blob(real, place)) {
      return false;
    }
    link = place / fs::read_symlink(link, failure);
  }
  return true;
}

}  // namespace trainer::sdk
