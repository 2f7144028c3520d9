#include <algorithm>
#include <format>
#include <map>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/checkpoint/slabs.h>

#include "companions.h"
#include "config.h"
#include "hub_cache.h"
#include "layout.h"
#include "peft.h"
#include "reader.h"
#include "safetensors.h"
#include "tokenizer_export.h"
#include "weights.h"
#include "writer.h"

namespace trainer::hf {
namespace {

/// The adapter of one Hugging Face module.
struct Joined {
  int64_t rank = 0;
  double scale = 0;
  double dropout = 0;
  std::vector<double> a;
  std::vector<double> b;
};

/// Joins the adapters of a fused projection: their As are stacked, and their Bs form a
/// block-diagonal matrix. The rank is 0 if no part has an adapter.
Joined join_adapters(const Module& module, const std::vector<sdk::Adapter>& adapters,
                     CheckpointReader& ours, const sdk::DecoderSpec& decoder) {
  std::map<int64_t, const sdk::Adapter*> by_first_row;
  Joined joined;
  for (int64_t part = 0; part < std::ssize(module.layers); ++part) {
    const auto found = std::ranges::find(adapters, module.layers[part], &sdk::Adapter::layer);
    if (found != adapters.end()) {
      if (found->a.shape[1] != module.inputs || found->b.shape[0] != module.outputs) {
        refuse_export(std::format("the adapter of {} does not fit that layer", found->layer));
      }
      by_first_row[part * module.outputs] = &*found;
      joined = {joined.rank + found->rank(), found->scale(), found->dropout};
    }
  }
  joined.b.resize(module.layers.size() * module.outputs * joined.rank);
  int64_t first_column = 0;
  for (const auto& [first_row, adapter] : by_first_row) {
    const std::vector<double> a = sdk::read_reals(ours, adapter->a, Slice::whole(adapter->a.shape));
    const std::vector<double> b = sdk::read_reals(ours, adapter->b, Slice::whole(adapter->b.shape));
    const double factor =
        adapter->scale() / joined.scale * folded_scale(adapter->layer + ".weight", decoder);
    const int64_t rank = adapter->rank();
    joined.a.insert(joined.a.end(), a.begin(), a.end());
    for (int64_t index = 0; index < std::ssize(b); ++index) {
      joined.b[((first_row + (index / rank)) * joined.rank) + first_column + (index % rank)] =
          factor * b[index];
    }
    first_column += rank;
  }
  return joined;
}

class AdapterFiles {
 public:
  AdapterFiles(const sdk::DecoderSpec& decoder, DType dtype)
      : dtype_(dtype),
        config_{{"peft_type", "LORA"},
                {"task_type", "CAUSAL_LM"},
                {"bias", "none"},
                {"inference_mode", true},
                {"fan_in_fan_out", Naming::of(decoder).is_conv1d},
                {"lora_dropout", 0.0},
                {"rank_pattern", Json::object()},
                {"alpha_pattern", Json::object()}} {}

  void add(const Module& module, const Joined& joined) {
    add_array(module.stored_a(), {joined.rank, module.inputs}, joined.a);
    add_array(module.stored_b(), {std::ssize(joined.b) / joined.rank, joined.rank}, joined.b);
    config_["target_modules"].push_back(module.name);
    config_["lora_dropout"] = std::max(config_["lora_dropout"].get<double>(), joined.dropout);
    const auto set = [&](const char* usual, const char* particular, const Json& value) {
      if (*config_.emplace(usual, value).first != value) {
        config_[particular][module.name] = value;
      }
    };
    const double alpha = joined.scale * static_cast<double>(joined.rank);
    set("r", "rank_pattern", joined.rank);
    set("lora_alpha", "alpha_pattern", alpha);
  }

  size_t modules() const { return arrays_.size() / 2; }
  Json& config() { return config_; }
  std::string weights() const { return header_for(arrays_) + elements_; }

 private:
  void add_array(const std::string& name, Shape shape, const std::vector<double>& values) {
    const size_t start = elements_.size();
    elements_.resize(
        start + sdk::size_of(arrays_.emplace_back(StoredArray{{name}, dtype_, std::move(shape)})));
    sdk::encode(values, dtype_, std::as_writable_bytes(std::span(elements_)).subspan(start));
  }

  DType dtype_;
  Json config_;
  std::vector<StoredArray> arrays_;
  std::string elements_;
};

bool have_same_weights(CheckpointReader& ours, CheckpointReader& theirs) {
  constexpr size_t slab_elements = size_t{1} << 20U;
  bool same = ours.arrays().size() == theirs.arrays().size();
  for (const StoredArray& array : ours.arrays()) {
    const auto other = std::ranges::find(theirs.arrays(), array.path, &StoredArray::path);
    if (!same || other == theirs.arrays().end() || other->shape != array.shape) {
      return false;
    }
    sdk::for_each_slab(Slice::whole(array.shape), slab_elements, [&](const Slice& slab) {
      same = same && sdk::read_reals(ours, array, slab) == sdk::read_reals(theirs, *other, slab);
    });
  }
  return same;
}

/// The model that the run began with, if that is a Hugging Face model and computes what `base`
/// does.
std::optional<std::filesystem::path> unchanged_origin(CheckpointReader& base,
                                                      const sdk::DecoderSpec& decoder,
                                                      const sdk::ReadLimits& limits) {
  const OptionValues& options = base.facts().options;
  const ModelFolder source(text_option(options, "run.init_from"));
  try {
    const std::filesystem::path origin =
        source.has(adapter_config_file) ? base_of(source) : source.path();
    // `transformers` would apply an adapter that lies beside the weights.
    if (!has_weights(origin) || sdk::is_present(origin / adapter_config_file)) {
      return std::nullopt;
    }
    const auto stored = open_weights(origin, limits);
    const auto theirs = stored->translated({});
    const bool is_same =
        spec_to_export(theirs->facts().options) == decoder && have_same_weights(base, *theirs);
    return is_same ? std::optional(origin) : std::nullopt;
  } catch (const Error& error) {
    log::debug(error.what());
    return std::nullopt;
  }
}

}  // namespace

void write_adapter(const Conversion& conversion, const std::filesystem::path& unfinished,
                   uint64_t shard_bytes, const sdk::ReadLimits& limits) {
  CheckpointReader& ours = *conversion.source;
  const OptionValues& options = ours.facts().options;
  const sdk::DecoderSpec decoder = spec_to_export(options);
  const std::vector<sdk::Adapter> adapters = sdk::adapters_in(ours, options);
  AdapterFiles files(decoder, conversion.dtype.value_or(DType::float32));
  for (const Module& module : modules_of(decoder)) {
    if (const Joined joined = join_adapters(module, adapters, ours, decoder); joined.rank > 0) {
      files.add(module, joined);
      if (const std::string& layer = module.layers.front();
          decoder.tie_embeddings && (layer == "lm_head" || layer == "embed_tokens")) {
        log::warning(std::format(
            "{} is tied and has an adapter, which peft applies rightly but merges wrongly, and "
            "llama.cpp refuses; merge it here, with --merge-lora",
            layer));
      }
    }
  }
  if (files.modules() == 0) {
    refuse_export("it has no LoRA adapter; leave out --layout");
  }

  sdk::Rearranged base(ours);
  for (const StoredArray& array : ours.arrays()) {
    const std::string& name = array.path.back();
    if (array.path.front() == "model" && !sdk::is_adapter(name)) {
      base.add_copy(array, array.path, array.dtype);
    }
  }
  Json& base_name = files.config()["base_model_name_or_path"];
  if (const auto origin = unchanged_origin(base, decoder, limits)) {
    const auto published = HubCache::published_as(*origin);
    base_name = published ? published->name : origin->string();
    if (published) {
      files.config()["revision"] = published->commit;  // A branch or a tag may move.
    }
  } else {
    base_name = absolute(conversion.destination / base_folder).string();
    log::warning(
        std::format("no Hugging Face model here has the weights that the adapter was trained on, "
                    "so they go to {}",
                    base_name.get<std::string>()));
    write_model(base, std::nullopt, unfinished / base_folder, shard_bytes);
  }
  FileContents contents = companions_of(decoder, std::nullopt, options);
  contents[adapter_weights_file] = files.weights();
  for (const auto& [name, bytes] : contents) {
    sdk::write_file(unfinished / name, bytes);
  }
  sdk::write_file(unfinished / adapter_config_file, text_of(files.config()));
}

}  // namespace trainer::hf
