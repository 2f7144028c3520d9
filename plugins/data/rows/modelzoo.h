// Reads Model Zoo's HDF5 files, which hold a corpus or ready-made sequences.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "files/token_file.h"
#include "rows/collection.h"

namespace trainer::data {

/// `separator` is used if data_params.json names no end-of-text token.
std::unique_ptr<Collection> open_modelzoo(const std::vector<std::filesystem::path>& files,
                                          std::string name, Separator separator,
                                          const RowRules& rules);

}  // namespace trainer::data
