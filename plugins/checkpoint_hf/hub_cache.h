// The folder in which Hugging Face's own tools keep what they have downloaded.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <trainer/api/published_models.h>

namespace trainer::hf {

/// Names are `OWNER/MODEL` or `MODEL`, with or without `@REVISION`.
class HubCache : public ModelHub {
 public:
  std::optional<std::filesystem::path> find(std::string_view name) const override;
  bool once_found(std::string_view name, const std::filesystem::path& folder) const override;
  std::string how_to_fetch(std::string_view name) const override;

  /// Whether a path with no link in it is among the contents that a cache's links lead to.
  static bool is_blob(const std::filesystem::path& real);
  /// Of the model whose copy this folder is, if it lies in a cache.
  static std::optional<std::string> name_of(const std::filesystem::path& folder);

  virtual ~HubCache() = default;
};

}  // namespace trainer::hf
