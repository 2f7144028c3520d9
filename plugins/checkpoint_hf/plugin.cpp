// Hugging Face's models: a folder with safetensors, config.json and a tokenizer.
//
//   files    model_folder, safetensors; hub_cache and download for the Hub
//   a model  families is the table of their kinds, config a config.json, and weights the tensors
//   reading  reader, then to_ours
//   writing  exported_model, then from_ours and companions, then writer
//   LoRA     peft, which builds on both
#include <memory>

#include <trainer/api/plugin.h>

#include "hub_cache.h"
#include "peft.h"
#include "reader.h"
#include "writer.h"

namespace trainer::hf {
namespace {

class HuggingFace final : public Checkpointer,
                          public HubCache,
                          public ModelExporter,
                          public TransformKeeper {
 public:
  static void declare_options(Options& options) {
    sdk::ReadLimits::declare_options(options);
    options
        .declare("shard_megabytes", OptionType::real,
                 "The maximum size of one weights file in an exported model")
        .above(0)
        .at_most(1e9)
        .by_default(5000.0);
  }

  explicit HuggingFace(Options& options)
      : limits_(sdk::ReadLimits::from(options)),
        shard_bytes_(static_cast<uint64_t>(options.real("shard_megabytes") * 1e6)) {}

  void* query(std::string_view asked) noexcept override {
    if (asked == ModelHub::id) {
      return static_cast<ModelHub*>(this);
    }
    if (asked == TransformKeeper::id) {
      return static_cast<TransformKeeper*>(this);
    }
    return asked == ModelExporter::id ? static_cast<ModelExporter*>(this) : nullptr;
  }

  std::string layout() const override { return layout_name; }

  Kept kept_in(std::string_view layout) const override {
    return layout == adapter_layout_name ? Kept::adapters_alone : Kept::nothing;
  }
  std::string adapter_layout() const override { return adapter_layout_name; }

  std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir,
                                     const std::string& run_id) const override {
    if (!run_id.empty() ||
        (!has_weights(run_dir) && !sdk::is_present(run_dir / adapter_config_file))) {
      return {};
    }
    return {{.tier = std::string(persistent_tier), .path = run_dir}};
  }

  std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const override {
    return open_model(path, limits_);
  }

  std::filesystem::path convert(const Conversion& conversion) const override {
    return export_model(conversion, shard_bytes_, limits_);
  }

 private:
  sdk::ReadLimits limits_;
  uint64_t shard_bytes_;
};

}  // namespace
}  // namespace trainer::hf

TRAINER_PLUGIN(registry) {
  registry.add<trainer::hf::HuggingFace>(
      "hf", "Loads and exports Hugging Face models; it cannot save a run's checkpoints");
}
