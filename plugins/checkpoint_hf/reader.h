// Opens the weights of a Hugging Face model or adapter as a checkpoint.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/read_limits.h>

#include "model_folder.h"

namespace trainer::hf {

constexpr const char* layout_name = "huggingface";
/// Every shard stays open, and a process is often limited to 1024 open files.
constexpr size_t most_shards = 500;

/// Whether it is a folder with weights in safetensors.
bool has_weights(const std::filesystem::path& path);

/// The names of the files with those weights, of which shards may be missing.
std::vector<std::string> weight_files(const ModelFolder& folder);
bool has_all_weights(const ModelFolder& folder);

/// Opens those weights, and ignores an adapter that lies beside them.
std::unique_ptr<CheckpointReader> open_weights(const std::filesystem::path& folder,
                                               const sdk::ReadLimits& limits);

/// The folder of a model, of an adapter or of both, or one .safetensors file, under the names that
/// it stores. Null for any other path. Throws a Refusal for a model whose weights are absent or in
/// another form.
std::unique_ptr<CheckpointReader> open_model(const std::filesystem::path& path,
                                             const sdk::ReadLimits& limits);

/// For a model that lacks some weights: the tensors that its config.json implies, none of which can
/// be read. Null for any other path.
std::unique_ptr<CheckpointReader> open_without_weights(const std::filesystem::path& path);

}  // namespace trainer::hf
