#include "writer.h"

#include <algorithm>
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

using Shard = std::vector<StoredArray>;

std::vector<Shard> shards_of(const TheirWeights& weights, uint64_t shard_bytes) {
  std::vector<Shard> shards;
  uint64_t filled = 0;
  for (const std::vector<StoredArray>* arrays : {&weights.view->arrays(), &weights.zeros}) {
    for (const StoredArray& array : *arrays) {
      if (shards.empty() || filled + sdk::size_of(array) > shard_bytes) {
        shards.emplace_back();
        filled = 0;
      }
      shards.back().push_back(array);
      filled += sdk::size_of(array);
    }
  }
  return shards;
}

void write_shard(const TheirWeights& weights, const Shard& shard,
                 const std::filesystem::path& path) {
  sdk::StreamedFile file(path, sdk::Caching::avoid);
  file.append(sdk::bytes_of(header_for(shard)));
  for (const StoredArray& array : shard) {
    if (std::ranges::count(weights.zeros, array.path, &StoredArray::path) > 0) {
      file.append(std::vector<std::byte>(sdk::size_of(array)));
    } else {
      sdk::read_in_slabs(*weights.view, array,
                         [&](const Slice&, auto elements) { file.append(elements); });
    }
  }
  file.sync();
}

void write_weights(const TheirWeights& weights, const std::vector<Shard>& shards,
                   const std::filesystem::path& folder) {
  if (shards.size() == 1) {
    write_shard(weights, shards.front(), folder / weights_file);
    return;
  }
  Json places = Json::object();
  uint64_t total = 0;
  for (size_t index = 0; index < shards.size(); ++index) {
    const std::string name =
        std::format("model-{:05}-of-{:05}.safetensors", index + 1, shards.size());
    write_shard(weights, shards[index], folder / name);
    for (const StoredArray& array : shards[index]) {
      places[array.path.front()] = name;
      total += sdk::size_of(array);
    }
  }
  sdk::write_file(folder / index_file,
                  text_of({{"metadata", {{"total_size", total}}}, {"weight_map", places}}));
}

}  // namespace

void write_model(CheckpointReader& ours, std::optional<DType> wanted,
                 const std::filesystem::path& folder, uint64_t shard_bytes) {
  const OptionValues& options = ours.facts().options;
  const sdk::DecoderSpec decoder = spec_to_export(options);
  const DType dtype = wanted.value_or(shared_dtype(ours));
  const FileContents companions = companions_of(decoder, dtype, options);
  const TheirWeights weights = from_ours(ours, decoder, dtype);
  const std::vector<Shard> shards = shards_of(weights, shard_bytes);
  if (shards.size() > most_shards) {
    throw Refusal(
        std::format("the weights would take {} files, and at most {} can be read; raise "
                    "checkpoint.shard_megabytes",
                    shards.size(), most_shards));
  }
  sdk::create_folders(folder);
  write_weights(weights, shards, folder);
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
  sdk::StagedOutput staged(folder);
  sdk::create_folders(staged.path());
  conversion.layout == layout_name
      ? write_model(*conversion.source, conversion.dtype, staged.path(), shard_bytes)
      : write_adapter(conversion, staged.path(), shard_bytes, limits);
  staged.commit();
  return folder;
}

}  // namespace trainer::hf
