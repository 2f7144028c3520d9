// No layout may drop a feature of the decoder silently.
#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/model/decoder_spec.h>

#include "../checkpoint_hf/samples.h"

namespace trainer::testing {
namespace {

/// Writes the sample's weights in a layout, as if they had been trained with these options too.
void convert(const std::string& format, const std::string& layout, OptionValues changes) {
  SampleModel model(llama_config(), llama_tensors());
  CheckpointReader& ours = model.ours();
  sdk::Rearranged source(ours);
  for (const StoredArray& array : ours.arrays()) {
    source.add_copy(array, array.path, array.dtype);
  }
  changes.merge(source.facts().options);
  source.facts().options = changes;
  const CapturedLog quiet;
  Loaded<Checkpointer>(format)->convert(
      {.source = &source, .destination = model.scratch.path() / "out", .layout = layout});
}

TEST_CASE("every layout refuses an option, a word or a model that it does not know") {
  for (const auto& [format, layout] :
       {std::pair("hf", "huggingface"), {"mdl", "modelzoo"}, {"orbax", "maxtext"}}) {
    CAPTURE(std::string(layout));
    CHECK_NOTHROW(convert(format, layout, {{"model.init_std", 0.5}, {"model.qk_norm", false}}));
    for (const auto& [key, value] : OptionValues{{"model.future_feature", false},
                                                 {"model.rope_scaling.future_factor", 2},
                                                 {"model.activation", "future"},
                                                 {"model.name", "other"}}) {
      check_mentions(refusal_of([&] { convert(format, layout, {{key, value}}); }), {key});
    }
  }
}

TEST_CASE("a layout refuses the decoder's features that it does not list") {
  check_mentions(refusal_of([] { convert("mdl", "modelzoo", {{"model.sliding_window", 4}}); }),
                 {"Model Zoo", "no place for model.sliding_window"});
  check_mentions(
      refusal_of([] { convert("orbax", "maxtext", {{"model.mup.embeddings_scale", 2}}); }),
      {"MaxText", "no place for model.mup.embeddings_scale"});
}

TEST_CASE("each option that is in use must be listed, and a word must be listed by its value") {
  const std::string sizes = "layers width heads kv_heads head_dim mlp_width vocab_size";
  OptionValues values{{"model.arch", "llama"},          {"model.max_positions", 8},
                      {"model.sliding_window", 4},      {"model.bias", false},
                      {"model.tie_embeddings", true},   {"model.activation", "relu"},
                      {"model.norm_eps", 0.1},          {"model.qk_norm", true},
                      {"model.rope_theta", 5},          {"model.rope_scaling.type", "linear"},
                      {"model.rope_scaling.factor", 2}, {"model.logit_scale", 2},
                      {"model.mup.embeddings_scale", 2}};
  const OptionValues features = values;
  for (const std::string& size : sdk::split(sizes, ' ')) {
    values["model." + size] = 2;
  }
  const auto export_without = [&](const std::string& omitted) {
    std::string listed;
    for (const auto& [key, value] : features) {
      const std::string name = key.substr(key.find('.') + 1);
      if (value.holds<std::string>()) {
        listed += std::format("{0} {0}={1} ", name, key == omitted ? "other" : value.string());
      } else if (key != omitted) {
        listed += name + ' ';
      }
    }
    return sdk::DecoderSpec::for_export(values, listed, "trouble");
  };
  CHECK(export_without("") == sdk::DecoderSpec::from_options(values, "the test"));
  for (const auto& feature : features) {
    check_mentions(refusal_of([&] { export_without(feature.first); }),
                   {"trouble: it has no place for " + feature.first + " = "});
  }
}

TEST_CASE("a module that a layout's table lacks is refused by name") {
  struct Entry {
    sdk::DecoderPart part;
  };
  const std::vector<Entry> table{{sdk::DecoderPart::key}};
  const sdk::DecoderModules modules =
      sdk::DecoderSpec{.qk_norm = sdk::QkNorm::each_head}.layer_modules(3);
  CHECK(&modules.at(sdk::DecoderPart::key).entry_in(table) == table.data());
  check_mentions(refusal_of([&] { modules.at(sdk::DecoderPart::key_norm).entry_in(table); }),
                 {"layers.3.self_attn.k_norm"});
}

}  // namespace
}  // namespace trainer::testing
