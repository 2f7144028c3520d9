#include "reader.h"

#include <algorithm>
#include <deque>
#include <format>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/reading.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/system/task_pool.h>

#include "config.h"
#include "dequantized.h"
#include "interleaved_experts.h"
#include "layout.h"
#include "model_folder.h"
#include "peft.h"
#include "safetensors.h"
#include "weights.h"

namespace trainer::hf {
namespace {

/// Maps the name of each shard's file to the names of its tensors.
using ShardContents = std::map<std::string, std::set<std::string>>;

ShardContents read_index(const ModelFolder& folder) {
  const std::string where = folder.path_of(index_file);
  const Json index = folder.object(index_file);
  const Json& places = member(index, "weight_map");
  if (!places.is_object() || places.empty()) {
    sdk::damaged(where, "it has no weight_map");
  }
  ShardContents shards;
  for (const auto& [name, place] : places.items()) {
    const std::string file = place.is_string() ? place.get<std::string>() : "";
    const std::filesystem::path path = file;
    if (file.empty() || path.is_absolute() || file.find('\0') != std::string::npos ||
        std::ranges::count(path, "..") > 0) {
      sdk::damaged(where, std::format("it puts {} in {:.200}, which is no file beside it", name,
                                      place.dump()));
    }
    shards[file].insert(name);
  }
  if (shards.size() > most_shards) {
    throw Refusal(std::format("{} names {} files, and at most {} can be read; save larger shards",
                              where, shards.size(), most_shards));
  }
  return shards;
}

class WeightsReader final : public CheckpointReader {
 public:
  WeightsReader(ModelFolder folder, const sdk::ReadLimits& limits)
      : folder_(std::move(folder)), limits_(limits) {}

  /// Returns the names of its tensors.
  std::set<std::string> add(sdk::File opened) {
    const sdk::File& file = files_.emplace_back(std::move(opened));
    std::set<std::string> names;
    for (PlacedTensor& tensor : read_header(file)) {
      names.insert(tensor.array.path.front());
      places_[tensor.array.path] = {arrays_.size(), &file, tensor.offset};
      arrays_.push_back(std::move(tensor.array));
    }
    return names;
  }

  void add_adapter() {
    add(folder_.open(adapter_weights_file));
    facts_.layout = adapter_layout_name;
  }

  // `transformers` too prefers the single file to shards.
  void add_model() {
    if (folder_.has(weights_file)) {
      add(folder_.open(weights_file));
    } else {
      add_shards();
    }
  }

  void add_shards() {
    for (const auto& [file, listed] : read_index(folder_)) {
      if (!folder_.has(file)) {
        sdk::damaged(folder_.path().string(),
                     std::format("its shard {} is missing; download or copy it again", file));
      }
      std::vector<std::string> odd;
      std::ranges::set_symmetric_difference(listed, add(folder_.open(file)),
                                            std::back_inserter(odd));
      if (!odd.empty()) {
        sdk::damaged(folder_.path_of(index_file),
                     std::format("it and {} disagree on whether {} is there", file, odd.front()));
      }
    }
    facts_.format = std::format("safetensors ({} shards)", files_.size());
  }

  void add_implied() {
    const std::string where = folder_.path_of(config_file);
    const Json config = folder_.object(config_file);
    const Json& stated = member(config, config.contains("dtype") ? "dtype" : "torch_dtype");
    const auto dtype = dtype_named(stated.is_string() ? stated.get<std::string>() : "");
    for (const Weight& weight :
         weights_of(sdk::DecoderSpec::from_options(read_config(config, where), where),
                    Naming::of(config))) {
      arrays_.push_back({{weight.theirs}, dtype.value_or(DType::float32), weight.their_shape()});
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }

  void read_all(std::span<const ArrayRead> reads) override {
    constexpr size_t elements_of_a_task = size_t{2} << 20U;
    try {
      sdk::TaskPool pool(limits_.threads, limits_.bytes_in_flight);
      for (const ArrayRead& read : reads) {
        const auto found = places_.find(read.path);
        const StoredArray* array = found == places_.end() ? nullptr : &arrays_[found->second.index];
        sdk::check_read(read, array, folder_.path());
        if (read.destination.empty()) {
          continue;
        }
        std::span<std::byte> rest = read.destination;
        sdk::for_each_slab(read.slice, elements_of_a_task, [&](const Slice& slab) {
          const std::span<std::byte> part = rest.first(sdk::size_of(slab, array->dtype));
          rest = rest.subspan(part.size());
          pool.add(part.size(), [=, this] { read_box(found->second, slab, part); });
        });
      }
      pool.finish();
    } catch (const sdk::FileError& error) {
      sdk::throw_read_failure(error);
    }
  }

  std::unique_ptr<CheckpointReader> translated(const OptionValues& /*stated*/) override {
    return facts_.layout == layout_name ? to_ours(in_plain_form(), folder_)
                                        : adapted_model(*this, folder_, limits_);
  }

 private:
  struct Place {
    size_t index = 0;
    const sdk::File* file = nullptr;
    uint64_t offset = 0;
  };

  /// The tensors as `weights_of` describes them. Those that are only implied have that form.
  CheckpointReader& in_plain_form() {
    const std::string where = folder_.path_of(config_file);
    const Json config = folder_.object(config_file);
    const Family* family = family_of(config);
    if (forms_.empty() && !files_.empty() && family != nullptr) {
      if (!member(config, "quantization_config").is_null()) {
        check_quantization({config, where}, family, is_multimodal(config));
        forms_.push_back(dequantized(*this, {config, where}));
      }
      if (family->interleaves_experts) {
        const bool has_blocks = std::ranges::any_of(arrays_, [](const StoredArray& array) {
          return array.path.front().ends_with("_blocks");
        });
        forms_.push_back(with_plain_stacks(forms_.empty() ? *this : *forms_.back(),
                                           /*is_transposed=*/!has_blocks));
      }
    }
    return forms_.empty() ? *this : *forms_.back();
  }

  void read_box(const Place& place, const Slice& box, std::span<std::byte> destination) const {
    const StoredArray& array = arrays_[place.index];
    const size_t size = size_of(array.dtype);
    sdk::for_each_run(Slice::whole(array.shape), box, [&](const sdk::Run& run) {
      place.file->read_at(place.offset + (run.source * size),
                          destination.subspan(run.destination * size, run.length * size));
    });
  }

  ModelFolder folder_;
  sdk::ReadLimits limits_;
  std::deque<sdk::File> files_;
  std::vector<StoredArray> arrays_;
  std::map<StatePath, Place> places_;
  StateScalars scalars_;
  CheckpointFacts facts_{.format = "safetensors", .layout = layout_name};
  /// Each is a view of the one before.
  std::vector<std::unique_ptr<CheckpointReader>> forms_;
};

/// Other programs' folders have a config.json too.
bool describes_a_model(const ModelFolder& folder) {
  try {
    return folder.object(config_file).contains("model_type");
  } catch (const Error&) {
    return false;
  }
}

void refuse_other_weights(const ModelFolder& folder) {
  const std::string path = folder.path().string();
  if (folder.has("pytorch_model.bin") || folder.has("pytorch_model.bin.index.json")) {
    throw Refusal(std::format(
        "{0} has its weights only as pytorch_model.bin. Download its {1}, or make that in Python: "
        "transformers.AutoModelForCausalLM.from_pretrained(\"{0}\").save_pretrained(\"{0}\")",
        path, weights_file));
  }
  if (describes_a_model(folder)) {
    throw Refusal(
        std::format("{} has a model's {}, but neither {} nor {}; download or copy the weights too",
                    path, config_file, weights_file, index_file));
  }
}

/// `add` gives the reader its files.
template <class Add>
std::unique_ptr<CheckpointReader> reader_of(const ModelFolder& folder,
                                            const sdk::ReadLimits& limits, Add add) {
  try {
    auto reader = std::make_unique<WeightsReader>(folder, limits);
    add(*reader);
    return reader;
  } catch (const sdk::FileError& error) {
    sdk::throw_read_failure(error);
  }
}

}  // namespace

bool has_weights(const std::filesystem::path& path) {
  return sdk::is_present(path / weights_file) || sdk::is_present(path / index_file);
}

std::vector<std::string> weight_files(const ModelFolder& folder) {
  if (folder.has(weights_file)) {
    return {weights_file};
  }
  std::vector<std::string> files;
  for (const auto& shard : read_index(folder)) {
    files.push_back(std::filesystem::path(shard.first).lexically_normal());
  }
  return files;
}

bool has_all_weights(const ModelFolder& folder) {
  return has_weights(folder.path()) &&
         std::ranges::all_of(weight_files(folder), [&](const std::string& file) {
           std::error_code ignored;
           return exists(folder.path() / file, ignored);
         });
}

std::unique_ptr<CheckpointReader> open_without_weights(const std::filesystem::path& path) {
  const ModelFolder folder(path);
  if (folder.has(adapter_config_file) || !describes_a_model(folder) || has_all_weights(folder)) {
    return nullptr;
  }
  return reader_of(folder, {}, std::mem_fn(&WeightsReader::add_implied));
}

std::unique_ptr<CheckpointReader> open_weights(const std::filesystem::path& folder,
                                               const sdk::ReadLimits& limits) {
  return reader_of(ModelFolder(absolute(folder)), limits, std::mem_fn(&WeightsReader::add_model));
}

std::unique_ptr<CheckpointReader> open_model(const std::filesystem::path& path,
                                             const sdk::ReadLimits& limits) {
  std::error_code ignored;
  const bool is_file = path.extension() == ".safetensors" && !is_directory(path, ignored);
  const ModelFolder folder(is_file ? absolute(path).parent_path() : absolute(path));
  if (folder.has(adapter_config_file) && (!is_file || path.filename() == adapter_weights_file)) {
    if (!folder.has(adapter_weights_file)) {
      throw Refusal(std::format(
          "{} has an adapter's {}, but no {}; download that, or save the adapter again with peft",
          folder.path().string(), adapter_config_file, adapter_weights_file));
    }
    return reader_of(folder, limits, [&](WeightsReader& reader) {
      if (!is_file && has_weights(path)) {
        reader.add_model();
      }
      reader.add_adapter();
    });
  }
  if (is_file) {
    return reader_of(folder, limits,
                     [&](WeightsReader& reader) { reader.add(folder.open(path.filename())); });
  }
  if (!has_weights(path)) {
    refuse_other_weights(folder);
    return nullptr;
  }
  return open_weights(path, limits);
}

}  // namespace trainer::hf
