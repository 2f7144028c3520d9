// Models by their names on the Hub, in the cache that Hugging Face's own tools use too.
#pragma once

#include <filesystem>
#include <memory>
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
  std::optional<std::filesystem::path> fetch(std::string_view name, Need need,
                                             const std::filesystem::path& base) const override;
  std::unique_ptr<CheckpointReader> open_config(const std::filesystem::path& folder) const override;

  struct Published {
    std::string name;
    std::string commit;
  };
  /// The model whose copy this folder is, if it lies in a cache.
  static std::optional<Published> published_as(const std::filesystem::path& folder);

  virtual ~HubCache() = default;
};

}  // namespace trainer::hf
