// Exports a model as one GGUF file, which llama.cpp and the programs built on it run.
//
//   architecture      which of llama.cpp's models computes the same as ours
//   hyperparameters   its sizes, and vocabulary the tokenizer, as entries of the header
//   tensors           its weights, made from ours; adapter does the same for LoRA alone
//   types, writer     how each tensor is quantized, and the file
#include <format>

#include <trainer/api/checkpointer.h>
#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/api/published_models.h>
#include <trainer/sdk/io/staged_output.h>

#include "adapter.h"
#include "hyperparameters.h"
#include "types.h"
#include "vocabulary.h"
#include "writer.h"

namespace trainer::gguf {
namespace {

constexpr const char* model_layout = "gguf";
constexpr const char* lora_layout = "lora";

class Gguf final : public Checkpointer, public ModelExporter, public TransformKeeper {
 public:
  static void declare_options(Options& /*options*/) {}
  explicit Gguf(Options& /*options*/) {}

  void* query(std::string_view asked) noexcept override {
    if (asked == TransformKeeper::id) {
      return static_cast<TransformKeeper*>(this);
    }
    return asked == ModelExporter::id ? static_cast<ModelExporter*>(this) : nullptr;
  }

  std::string layout() const override { return model_layout; }
  std::vector<std::string> quantized_types() const override { return FileType::quantized_names(); }
  std::string adapter_layout() const override { return lora_layout; }
  Kept kept_in(std::string_view layout) const override {
    return layout == lora_layout ? Kept::adapters_alone : Kept::nothing;
  }

  std::vector<StoredCheckpoint> list(const std::filesystem::path& /*run_dir*/,
                                     const std::string& /*run_id*/) const override {
    return {};
  }

  std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const override {
    if (std::error_code ignored; path.extension() == ".gguf" && is_regular_file(path, ignored)) {
      throw Refusal(std::format(
          "{} is a GGUF file, which trainer writes and cannot read; run it with llama.cpp, or name "
          "the run or the model that it was made from",
          path.string()));
    }
    return nullptr;
  }

  std::filesystem::path convert(const Conversion& conversion) const override {
    const bool is_adapter = conversion.layout == lora_layout;
    if (!is_adapter && conversion.layout != model_layout) {
      throw Refusal(std::format("this format has only the layouts {} and {}; leave out --layout",
                                model_layout, lora_layout));
    }
    CheckpointReader& source = *conversion.source;
    const FileType& type = FileType::chosen_for(conversion, is_adapter);
    const Model model(source.facts().options);
    std::vector<Tensor> tensors = tensors_of(model, source);
    Header header;
    header.set("general.architecture", model.architecture->name);
    header.set("general.type", is_adapter ? "adapter" : "model");
    header.set("general.file_type", type.number);
    header.set("general.quantization_version", int64_t{GGML_QNT_VERSION});
    if (is_adapter) {
      tensors = as_adapter(tensors, model, source, header);
    } else {
      set_hyperparameters(model, header);
      set_vocabulary(source.facts().options, model.spec.vocab_size, header);
    }
    type.assign(tensors, model);

    sdk::StagedOutput staged(conversion.destination);
    write_file(header, tensors, source, staged.path());
    staged.commit();
    return conversion.destination;
  }
};

}  // namespace
}  // namespace trainer::gguf

TRAINER_PLUGIN(registry) {
  registry.add<trainer::gguf::Gguf>(
      "gguf", "Exports a GGUF model for llama.cpp; it cannot save a run's checkpoints");
}
