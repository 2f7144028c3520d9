// The files of an exported model beside its weights.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::hf {

/// Maps the name of a file to its bytes.
using FileContents = std::map<std::string, std::string>;

struct ExportedModel;

/// What turns a multimodal model's images and videos into its input.
inline constexpr std::array<const char*, 3> processor_files{
    "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"};

/// config.json, generation_config.json and the tokenizer. With no `dtype` there is no config.json,
/// as in an adapter's folder.
FileContents companions_of(const ExportedModel& model, std::optional<DType> dtype);

}  // namespace trainer::hf
