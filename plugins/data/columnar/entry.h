// The one way into the module that reads Parquet and Arrow. Apache Arrow brings over a hundred
// libraries, so the module is loaded only for such a file.
#pragma once

#include <filesystem>
#include <memory>

#include <trainer/api/export.h>

#include "readers/record_reader.h"

/// Throws a Refusal that names the file.
extern "C" TRAINER_API void trainer_open_columnar(
    const std::filesystem::path& file, bool is_parquet, const trainer::data::RecordShapes& shapes,
    std::unique_ptr<trainer::data::RecordReader>& reader);
