// `trainer config import` for MaxText's configurations.
#pragma once

#include <optional>

#include <trainer/api/config_import.h>

namespace trainer::orbax::maxtext_config {

class Importer : public ConfigImporter {
 public:
  std::optional<ImportedConfig> import_config(const ImportRequest& request) const final;

 protected:
  ~Importer() = default;
};

}  // namespace trainer::orbax::maxtext_config
