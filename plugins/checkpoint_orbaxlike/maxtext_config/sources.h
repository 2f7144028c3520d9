// Gathers a configuration's keys from the places where MaxText looks for them.
#pragma once

#include <string>
#include <vector>

#include <trainer/api/config_import.h>
#include <trainer/sdk/io/yaml.h>

namespace trainer::orbax::maxtext_config {

struct Sources {
  sdk::ForeignKeys keys;
  std::vector<std::string> notes;
};

/// A later source overrides an earlier one: the chain of `base_config`, the file, the file of
/// `model_name`, M_KEY in the environment, and the overrides.
Sources read_sources(const ImportRequest& request);

}  // namespace trainer::orbax::maxtext_config
