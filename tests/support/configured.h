#pragma once

#include <string>

#include "cli/default_components.h"
#include "config/configuration.h"
#include "testing.h"

namespace trainer::testing {

/// A whole configuration over the built plugins, on the reference backend and with no checkpoints.
class Configured {
 public:
  explicit Configured(const std::string& toml)
      : configuration_(
            parse_settings("backend.name = 'reference'\ncheckpoint.name = 'none'\n" + toml,
                           "test.toml", std::filesystem::current_path()),
            catalog()) {}

  Configuration& operator*() { return configuration_; }
  Configuration* operator->() { return &configuration_; }

 private:
  static Catalog& catalog() {
    static Catalog shared({}, plugin_folder(), default_components());
    return shared;
  }

  Configuration configuration_;
};

}  // namespace trainer::testing
