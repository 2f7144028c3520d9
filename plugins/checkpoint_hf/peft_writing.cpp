#include <algorithm>
#include <format>
#include <iterator>
#include <map>
#include <set>

#include <trainer/api/log.h>
#include <trainer/api/published_models.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/checkpoint/slabs.h>
#include <trainer/sdk/io/streamed_file.h>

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
                     CheckpointReader& ours, const ExportedModel& model) {
  std::map<int64_t, const sdk::Adapter*> by_first_row;
  Joined joined;
  for (size_t part = 0; part < module.layers.size(); ++part) {
    const auto found = std::ranges::find(adapters, module.layers[part], &sdk::Adapter::layer);
    if (found != adapters.end()) {
      if (found->a.shape[1] != module.inputs || found->b.shape[0] != module.outputs[part]) {
        refuse_export(std::format("the adapter of {} does not fit that layer", found->layer));
      }
      by_first_row[module.first_output(part)] = &*found;
      joined = {joined.rank + found->rank(), found->scale(), found->dropout};
    }
  }
  joined.b.resize(module.all_outputs() * joined.rank);
  int64_t first_column = 0;
  for (const auto& [first_row, adapter] : by_first_row) {
    const std::vector<double> a = sdk::read_reals(ours, adapter->a, Slice::whole(adapter->a.shape));
    const std::vector<double> b = sdk::read_reals(ours, adapter->b, Slice::whole(adapter->b.shape));
    const double factor =
        adapter->scale() / joined.scale * model.folded_scale(adapter->layer + ".weight");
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
  /// `tuned` is our model with the trained rows of its tokens, and with no adapter.
  AdapterFiles(CheckpointReader& tuned, const ExportedModel& model, DType dtype)
      : dtype_(dtype),
        theirs_(from_ours(tuned, model, dtype)),
        config_{{"peft_type", "LORA"},
                {"task_type", "CAUSAL_LM"},
                {"bias", "none"},
                {"inference_mode", true},
                {"fan_in_fan_out", model.naming.is_conv1d},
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

  bool has_adapter(const Module& module) const {
    return std::ranges::count(arrays_, StatePath{module.stored_a()}, &StoredArray::path) > 0;
  }

  /// Stores their model's tensor `name` as `stored`.
  void add_copy(const std::string& name, const std::string& stored) {
    if (const auto zeros = std::ranges::find(theirs_.zeros, StatePath{name}, &StoredArray::path);
        zeros != theirs_.zeros.end()) {
      add_array(stored, zeros->shape, std::vector<double>(element_count(zeros->shape)));
    } else {
      copies_[stored] = &tensor(name);
    }
  }

  void add_token_rows(const Module& module, const std::vector<int64_t>& tokens) {
    const StoredArray& table = tensor(module.name + ".weight");
    std::vector<double> rows;
    for (const int64_t id : tokens) {
      std::ranges::copy(sdk::read_reals(*theirs_.view, table, {{id, 0}, {1, table.shape[1]}}),
                        std::back_inserter(rows));
    }
    add_array(module.stored(token_rows_part), {std::ssize(tokens), table.shape[1]}, rows);
    config_["trainable_token_indices"][module.name] = tokens;
  }

  Json& config() { return config_; }

  void write_weights(const std::filesystem::path& path) const {
    std::vector<StoredArray> all = arrays_;
    for (const auto& [stored, array] : copies_) {
      all.push_back({{stored}, dtype_, array->shape});
    }
    sdk::StreamedFile file(path, sdk::Caching::keep);
    file.append(sdk::bytes_of(header_for(all)));
    file.append(sdk::bytes_of(elements_));
    for (const auto& [stored, array] : copies_) {
      sdk::read_in_slabs(*theirs_.view, *array,
                         [&](const Slice&, auto elements) { file.append(elements); });
    }
    file.sync();
  }

 private:
  const StoredArray& tensor(const std::string& name) const {
    return *std::ranges::find(theirs_.view->arrays(), StatePath{name}, &StoredArray::path);
  }

  void add_array(const std::string& name, Shape shape, const std::vector<double>& values) {
    const size_t start = elements_.size();
    elements_.resize(
        start + sdk::size_of(arrays_.emplace_back(StoredArray{{name}, dtype_, std::move(shape)})));
    sdk::encode(values, dtype_, std::as_writable_bytes(std::span(elements_)).subspan(start));
  }

  DType dtype_;
  TheirWeights theirs_;
  Json config_;
  /// The small tensors are held in memory, and the whole weights are only named.
  std::vector<StoredArray> arrays_;
  std::string elements_;
  std::map<std::string, const StoredArray*> copies_;
};

std::string without_last_part(const std::string& name) {
  return name.substr(0, name.rfind('.'));
}

/// The Hugging Face model that an adapter can be loaded onto.
struct Origin {
  std::filesystem::path folder;
  /// The embeddings and the head of ours that its own are not the beginning of.
  std::set<StatePath> other_tables;
  int64_t vocab_size = 0;
};

/// Returns nothing if they differ in a weight that the adapter's file cannot bring along.
std::optional<std::set<StatePath>> tables_that_differ(CheckpointReader& ours,
                                                      CheckpointReader& theirs) {
  if (ours.arrays().size() != theirs.arrays().size()) {
    return std::nullopt;
  }
  std::set<StatePath> tables;
  for (const StoredArray& array : ours.arrays()) {
    const auto other = std::ranges::find(theirs.arrays(), array.path, &StoredArray::path);
    const std::string layer = without_last_part(array.path.back());
    if (other == theirs.arrays().end()) {
      return std::nullopt;
    }
    if (!sdk::is_trained_in_full(layer, ours.facts().options) &&
        !begins_with(ours, array, theirs, *other)) {
      if (layer != "embed_tokens" && layer != "lm_head") {
        return std::nullopt;
      }
      tables.insert(array.path);
    }
  }
  return tables;
}

/// The model that the run began with, if that is a Hugging Face model and the frozen part of
/// `base`.
std::optional<Origin> origin_of(CheckpointReader& base, const sdk::DecoderSpec& decoder,
                                const sdk::ReadLimits& limits) {
  const OptionValues& options = base.facts().options;
  const ModelFolder source(text_option(options, "run.init_from"));
  try {
    const std::filesystem::path folder =
        source.has(adapter_config_file) ? base_of(source) : source.path();
    // `transformers` would apply an adapter that lies beside the weights.
    if (!has_weights(folder) || sdk::is_present(folder / adapter_config_file)) {
      return std::nullopt;
    }
    const auto stored = open_weights(folder, limits);
    const auto theirs = stored->translated({});
    sdk::DecoderSpec spec = spec_to_export(theirs->facts().options);
    const int64_t vocab_size = spec.vocab_size;
    // `peft` makes the vocabulary grow to the size of the adapter's tokenizer.
    if (const Value size = sdk::value_at(options, ModelExporter::tokenizer_size); !size.empty()) {
      spec.vocab_size =
          size == Value(decoder.vocab_size) ? std::max(vocab_size, decoder.vocab_size) : vocab_size;
    }
    const auto tables = spec == decoder ? tables_that_differ(base, *theirs) : std::nullopt;
    return tables ? std::optional(Origin{folder, *tables, vocab_size}) : std::nullopt;
  } catch (const Error& error) {
    log::debug(error.what());
    return std::nullopt;
  }
}

/// Neither is a linear layer in `transformers`, nor has it one name in every release.
void refuse_trained_routers_and_experts(const ExportedModel& model,
                                        const std::vector<sdk::Adapter>& adapters) {
  for (const sdk::DecoderModule& module : model.decoder.modules()) {
    if ((module.is_experts() || module.part == sdk::DecoderPart::router) &&
        (sdk::is_trained_in_full(module.name, model.options) ||
         std::ranges::count(adapters, module.name, &sdk::Adapter::layer) > 0)) {
      refuse_export(
          std::format("{} was trained, and an adapter is written without routers and "
                      "experts; use --merge-lora in place of --layout",
                      module.name));
    }
  }
}

void warn_of_mlp_adapters_beside_experts(const ExportedModel& model,
                                         const std::vector<sdk::Adapter>& adapters) {
  const auto is_of_mlp = [](const sdk::Adapter& adapter) {
    return adapter.layer.find(".mlp.") != std::string::npos;
  };
  if (model.decoder.mixture.experts > 0 && !model.naming.stacks_experts &&
      std::ranges::any_of(adapters, is_of_mlp)) {
    log::warning(
        "load this adapter with peft's PeftModel, or merge it here with --merge-lora: "
        "load_adapter of transformers 5.9 takes the adapters of plain MLPs for those of the routed "
        "experts");
  }
}

void add_saved_modules(AdapterFiles& files, const ExportedModel& model) {
  const sdk::DecoderSpec& decoder = model.decoder;
  const OptionValues& options = model.options;
  const std::vector<Weight> weights = weights_of(decoder, model.naming);
  std::set<std::string> saved;
  for (const Weight& weight : weights) {
    if (std::ranges::any_of(weight.ours, [&](const Weight::Part& part) {
          return sdk::is_trained_in_full(without_last_part(part.name), options);
        })) {
      saved.insert(without_last_part(weight.theirs));
      files.add_copy(weight.theirs, adapter_prefix + weight.theirs);
    }
  }
  // `peft` would leave a tied head as it was, unless that gets a copy too.
  if (decoder.tie_embeddings && sdk::is_trained_in_full("lm_head", options)) {
    saved.insert("lm_head");
    files.add_copy(weights.front().theirs, adapter_prefix + model.naming.head_weight());
  }
  for (const Module& module : modules_of(decoder, model.naming)) {
    if (saved.contains(module.name) && files.has_adapter(module)) {
      refuse_export(std::format(
          "a part of {} is trained in full and another has an adapter, which peft cannot express; "
          "use --merge-lora in place of --layout",
          module.name));
    }
  }
  if (!saved.empty()) {
    files.config()["modules_to_save"] = saved;
  }
}

/// Adds the trained rows of the embeddings and the head, or else the whole of one where the origin
/// and those rows would not make it up.
void add_token_tables(AdapterFiles& files, const CheckpointReader& ours, const ExportedModel& model,
                      const Origin& origin) {
  const sdk::DecoderSpec& decoder = model.decoder;
  const std::vector<int64_t> tokens = sdk::trainable_tokens_in(ours.facts().options);
  const std::vector<Module> modules = modules_of(decoder, model.naming);
  const bool is_tied = decoder.tie_embeddings;
  for (const Module& module : modules) {
    const std::string& layer = module.layers.front();
    if (!module.is_token_table() || (module.is_head() && is_tied) ||
        sdk::is_trained_in_full(layer, ours.facts().options)) {
      continue;
    }
    const bool has_rows =
        std::ranges::count(ours.arrays(), StatePath{"model", layer + sdk::lora_tokens_suffix},
                           &StoredArray::path) > 0;
    const int64_t new_rows = std::ranges::count_if(
        tokens, [&](int64_t id) { return has_rows && id >= origin.vocab_size; });
    // `peft` cannot give one table both an adapter and trainable tokens.
    const bool clashes =
        has_rows && (files.has_adapter(module) || (is_tied && files.has_adapter(modules.back())));
    if (clashes || origin.vocab_size + new_rows < decoder.vocab_size ||
        origin.other_tables.contains(module.our_weight())) {
      files.add_copy(module.name + ".weight",
                     module.stored(files.has_adapter(module) ? "base_layer.weight" : "weight"));
    } else if (has_rows) {
      files.add_token_rows(module, tokens);
    }
  }
}

}  // namespace

void write_adapter(const Conversion& conversion, const ExportedModel& model,
                   const std::filesystem::path& unfinished, uint64_t shard_bytes,
                   const sdk::ReadLimits& limits) {
  CheckpointReader& ours = *conversion.source;
  const OptionValues& options = ours.facts().options;
  const sdk::DecoderSpec& decoder = model.decoder;
  const std::vector<sdk::Adapter> adapters = sdk::adapters_in(ours, options);
  if (adapters.empty()) {
    refuse_export("it has no LoRA adapter; leave out --layout");
  }
  refuse_trained_routers_and_experts(model, adapters);
  warn_of_mlp_adapters_beside_experts(model, adapters);
  OptionValues unchanged = options;
  const auto tuned = sdk::with_adapters_merged(ours, {}, unchanged);
  AdapterFiles files(*tuned, model, conversion.dtype.value_or(DType::float32));
  for (const Module& module : modules_of(decoder, model.naming)) {
    if (const Joined joined = join_adapters(module, adapters, ours, model); joined.rank > 0) {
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
  add_saved_modules(files, model);

  sdk::Rearranged base(ours);
  for (const StoredArray& array : ours.arrays()) {
    const std::string& name = array.path.back();
    if (array.path.front() == "model" && !sdk::is_adapter(name)) {
      base.add_copy(array, array.path, array.dtype);
    }
  }
  Json& base_name = files.config()["base_model_name_or_path"];
  const std::optional<Origin> origin = origin_of(base, decoder, limits);
  if (origin) {
    const auto published = HubCache::published_as(origin->folder);
    base_name = published ? published->name : origin->folder.string();
    if (published) {
      files.config()["revision"] = published->commit;  // A branch or a tag may move.
    }
  } else {
    base_name = absolute(conversion.destination / base_folder).string();
    log::warning(
        std::format("no Hugging Face model here has the weights that the adapter was trained on, "
                    "so they go to {}",
                    base_name.get<std::string>()));
    write_model(base, ExportedModel(options, ExportedModel::Names::stored, limits), std::nullopt,
                unfinished / base_folder, shard_bytes);
  }
  add_token_tables(files, ours, model, origin.value_or(Origin{.vocab_size = decoder.vocab_size}));
  files.write_weights(unfinished / adapter_weights_file);
  for (const auto& [name, bytes] : companions_of(model, std::nullopt)) {
    sdk::write_file(unfinished / name, bytes);
  }
  sdk::write_file(unfinished / adapter_config_file, text_of(files.config()));
}

}  // namespace trainer::hf
