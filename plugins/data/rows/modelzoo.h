#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "files/token_file.h"
#include "rows/collection.h"

namespace trainer::data {

/// Model Zoo's HDF5 files: a corpus, or samples that are rows already. `separator` serves where
/// data_params.json names no end of text.
std::unique_ptr<Collection> open_modelzoo(const std::vector<std::filesystem::path>& files,
                                          std::string name, Separator separator,
                                          const RowRules& rules);

}  // namespace trainer::data
