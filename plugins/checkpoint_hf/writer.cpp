#include "writer.h"

#include <format>
#include <vector>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/slabs.h>
#include <trainer/sdk/io/staged_output.h>
#include <trainer/sdk/io/streamed_file.h>

#include "companions.h"
#include "config.h"
#include "layout.h"
#include "peft.h"
#include "reader.h"
#include "safetensors.h"

namespace trainer::hf {
namespace {

struct Shard {
  std::vector<StoredArray> arrays;
  /// For each array; null for zeros.
  std::vector<CheckpointReader*> readers;
};

std::vector<Shard> shards_of(const ExportedModel& model, const TheirWeights& weights,
                             uint64_t shard_bytes) {
  std::vector<Shard> shards;
  uint64_t filled = 0;
  const auto add = [&](const std::vector<StoredArray>& arrays, CheckpointReader* reader) {
    for (const StoredArray& array : arrays) {
      if (shards.empty() || filled + sdk::size_of(array) > shard_bytes) {
        shards.emplace_back();
        filled = 0;
      }
      shards.back().arrays.push_back(array);
      shards.back().readers.push_back(reader);
      filled += sdk::size_of(array);
    }
  };
  add(weights.view->arrays(), weights.view.get());
  add(weights.zeros, nullptr);
  add(model.carried, model.source_weights.get());
  return shards;
}

void write_shard(const Shard& shard, const std::filesystem::path& path) {
  sdk::StreamedFile file(path, sdk::Caching::avoid);
  file.append(sdk::bytes_of(header_for(shard.arrays)));
  for (size_t index = 0; index < shard.arrays.size(); ++index) {
    const StoredArray& array = shard.arrays[index];
    if (CheckpointReader* reader = shard.readers[index]) {
      sdk::read_in_slabs(*reader, array,
                         [&](const Slice&, auto elements) { file.append(elements); });
    } else {
      file.append(std::vector<std::byte>(sdk::size_of(array)));
    }
  }
  file.sync();
}

void write_weights(const std::vector<Shard>& shards, const std::filesystem::path& folder) {
  if (shards.size() == 1) {
    write_shard(shards.front(), folder / weights_file);
    return;
  }
  Json places = Json::object();
  uint64_t total = 0;
  for (size_t index = 0; index < shards.size(); ++index) {
    const std::string name =
        std::format("model-{:05}-of-{:05}.safetensors", index + 1, shards.size());
    write_shard(shards[index], folder / name);
    for (const StoredArray& array : shards[index].arrays) {
      places[array.path.front()] = name;
      total += sdk::size_of(array);
    }
  }
  sdk::write_file(folder / index_file,
                  text_of({{"metadata", {{"total_size", total}}}, {"weight_map", places}}));
}

}  // namespace

void write_model(CheckpointReader& ours, const ExportedModel& model, std::optional<DType> wanted,
                 const std::filesystem::path& folder, uint64_t shard_bytes) {
  const DType dtype = wanted.value_or(shared_dtype(ours));
  const FileContents companions = companions_of(model, dtype);
  const TheirWeights weights = from_ours(ours, model, dtype);
  const std::vector<Shard> shards = shards_of(model, weights, shard_bytes);
  if (shards.size() > most_shards) {
    throw Refusal(
        std::format("the weights would take {} files, and at most {} can be read; raise "
                    "checkpoint.shard_megabytes",
                    shards.size(), most_shards));
  }
  sdk::create_folders(folder);
  write_weights(shards, folder);
  // These come last, so that no program takes an interrupted export for a model.
  for (const auto& [name, contents] : companions) {
    sdk::write_file(folder / name, contents);
  }
}

std::filesystem::path export_model(const Conversion& conversion, uint64_t shard_bytes,
                                   const sdk::ReadLimits& limits) {
  const std::filesystem::path& folder = conversion.destination;
  if (conversion.layout != layout_name && conversion.layout != adapter_layout_name) {
    throw Refusal(std::format("this format has only the layouts {} and {}; leave out --layout",
                              layout_name, adapter_layout_name));
  }
  const ExportedModel model(conversion.source->facts().options,
                            conversion.layout == layout_name ? ExportedModel::Names::stored
                                                             : ExportedModel::Names::in_memory,
                            limits);
  sdk::StagedOutput staged(folder);
  sdk::create_folders(staged.path());
  conversion.layout == layout_name
      ? write_model(*conversion.source, model, conversion.dtype, staged.path(), shard_bytes)
      : write_adapter(conversion, model, staged.path(), shard_bytes, limits);
  staged.commit();
  return folder;
}

}  // namespace trainer::hf
