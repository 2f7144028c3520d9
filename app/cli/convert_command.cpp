// `ckpt convert`: writes a checkpoint in another format, layout or type.
#include <algorithm>
#include <array>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/packed_arrays.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/interruption.h>
#include <trainer/sdk/io/spelling.h>

#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "config/setting_filter.h"
#include "observe/text.h"
#include "restore/checkpoint_finder.h"
#include "restore/reading_progress.h"
#include "settings/export_options.h"
#include "settings/tokenizer_source.h"

namespace trainer {
namespace {

void choose_type(const std::string& flag, const ModelExporter* exporter, Conversion& conversion) {
  constexpr std::array<std::pair<std::string_view, DType>, 6> types{{{"fp16", DType::float16},
                                                                     {"f16", DType::float16},
                                                                     {"bf16", DType::bfloat16},
                                                                     {"fp32", DType::float32},
                                                                     {"f32", DType::float32},
                                                                     {"fp64", DType::float64}}};
  const std::string word = sdk::lower_case(flag);
  for (const auto& [name, dtype] : types) {
    if (word == name || word == name_of(dtype)) {
      conversion.dtype = dtype;
    }
  }
  const std::vector<std::string> quantized =
      exporter != nullptr ? exporter->quantized_types() : std::vector<std::string>();
  if (std::ranges::count(quantized, word) > 0) {
    conversion.quantized_type = word;
  } else if (!flag.empty() && !conversion.dtype) {
    throw Refusal(quantized.empty()
                      ? std::format("--dtype takes fp32, bf16, fp16 or fp64, not '{}'", flag)
                      : std::format("--dtype takes fp32, bf16, fp16, {}, not '{}'",
                                    sdk::join(quantized, ", "), flag));
  }
}

OptionValues values_of(const Settings& settings) {
  OptionValues values;
  for (const Setting& setting : settings) {
    values[setting.key] = setting.value;
  }
  std::erase_if(values, [](const auto& option) { return option.second.empty(); });
  return values;
}

/// Removes the transforms from `options`, since they belong to the weights before the merge.
std::unique_ptr<CheckpointReader> merge_adapters(FoundCheckpoint& checkpoint,
                                                 OptionValues& options) {
  const std::vector<sdk::Adapter> adapters = sdk::adapters_in(checkpoint.ours(), options);
  if (adapters.empty()) {
    throw Refusal(checkpoint.path().string() + " has no LoRA adapter; leave out --merge-lora");
  }
  auto merged = sdk::with_adapters_merged(checkpoint.ours(), adapters, options);
  std::erase_if(options, [](const auto& option) { return option.first.starts_with("transform."); });
  return merged;
}

void say_which_base(const FoundCheckpoint& checkpoint, const OptionValues& options,
                    bool is_adapter_alone) {
  const auto format = options.find("precision.frozen_dtype");
  if (format == options.end() || !format->second.holds<std::string>() ||
      packing_named(format->second.string()) == Packing::none) {
    return;
  }
  log::warning(std::format("the frozen weights of {} are in {}. {}", checkpoint.path().string(),
                           format->second.string(),
                           is_adapter_alone ? "The adapter was trained on those values, so it fits "
                                              "best if its base is loaded in that format too"
                                            : "What is written has those values, unpacked, and not "
                                              "those of the model before it was quantized"));
}

void check_transforms_fit(const OptionValues& options, Checkpointer& target,
                          const std::string& layout, bool merges) {
  using Kept = TransformKeeper::Kept;
  const auto* keeper = target.as<TransformKeeper>();
  const Kept kept = keeper != nullptr ? keeper->kept_in(layout) : Kept::nothing;
  if (merges && kept == Kept::adapters_alone) {
    throw Refusal(std::format(
        "--merge-lora leaves no adapter for --layout={}; leave out one of the two", layout));
  }
  if (kept == Kept::what_it_can && !merges) {
    return;
  }
  for (const std::string& name : sdk::transforms_in(options)) {
    if (name != "lora") {
      log::warning(
          std::format("the transform {} is left out; the weights are those that were saved", name));
    } else if (!merges && kept == Kept::nothing) {
      const std::string own = keeper != nullptr ? keeper->adapter_layout() : "";
      throw Refusal(
          std::format("the layout {} has no place for LoRA adapters; add --merge-lora, or write "
                      "them alone with "
                      "{}",
                      layout, own.empty() ? "--to=hf --layout=peft" : "--layout=" + own));
    }
  }
}

}  // namespace

ExitCode convert_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  check_overrides(OptionUse::converting, invocation);
  CheckpointFinder finder(*invocation.catalog, line.overrides);
  Checkpointer& target =
      finder.named(line.conversion.to,
                   settings_for(OptionUse::translating, line.overrides, *invocation.catalog));
  const auto* exporter = target.as<ModelExporter>();
  Conversion conversion;
  choose_type(line.conversion.dtype, exporter, conversion);
  if (exporter == nullptr) {
    refuse_as_idle(settings_under(line.overrides, {"data."}));
  }
  FoundCheckpoint checkpoint = finder.open(line.operand);

  // After Ctrl-C the source throws, which makes any format remove what it has written.
  const sdk::Interruptible interruptible;
  const Destination destination(line.second_operand, exporter != nullptr);
  if (sdk::is_inside(destination.name(), checkpoint.path())) {
    throw Refusal(
        std::format("{} is the checkpoint to convert, or lies in it; choose another destination",
                    destination.name()));
  }

  // A format recognises only the layouts of its own ecosystem.
  const std::string layout = exporter != nullptr && line.conversion.layout.empty()
                                 ? exporter->layout()
                                 : sdk::lower_case(line.conversion.layout);
  const bool merges = line.conversion.merge_lora;
  const bool is_ours = checkpoint.stored().facts().layout.empty();
  const bool keeps_names =
      layout.empty() && !merges && (is_ours || target.open(checkpoint.path()) != nullptr);
  if (keeps_names || is_ours) {
    refuse_as_idle(settings_under(line.overrides, {"model."}));
  }
  const bool is_foreign = !layout.empty() && layout != "trainer";
  OptionValues options;
  if (is_foreign || merges) {
    options = exporter != nullptr
                  ? options_to_export(checkpoint, line.overrides, finder, *invocation.catalog)
                  : values_of(settings_with_own_tokenizer(checkpoint));
    if (is_foreign && exporter == nullptr) {
      set_next_rate(options, checkpoint, *invocation.catalog);
    }
    check_transforms_fit(options, target, layout, merges);
    const auto* keeper = target.as<TransformKeeper>();
    say_which_base(
        checkpoint, values_of(checkpoint.settings()),
        keeper != nullptr && keeper->kept_in(layout) == TransformKeeper::Kept::adapters_alone);
  }
  const auto merged = merges ? merge_adapters(checkpoint, options) : nullptr;
  CheckpointReader& unmerged = keeps_names ? checkpoint.whole() : checkpoint.ours();
  CheckpointReader& reader = merged ? *merged : unmerged;
  for (const auto& [root, caveat] : reader.facts().caveats) {
    log::warning(std::format("the state '{}' is left out: {}", root, caveat));
  }
  size_t bytes = 0;
  for (const StoredArray& array : reader.arrays()) {
    const bool is_written = exporter == nullptr || array.path.front() == "model";
    bytes += is_written ? element_count(array.shape) * size_of(array.dtype) : 0;
  }
  std::optional<ReadingProgress> progress(std::in_place, reader, "converting", bytes);
  sdk::Rearranged source(*progress);
  for (const StoredArray& array : reader.arrays()) {
    source.add_copy(array, array.path, array.dtype);
  }
  if (merges) {
    std::erase_if(source.scalars(),
                  [](const auto& one) { return one.first.front() == "transforms"; });
    source.scalars().erase({"run", "config"});  // The options replace it.
  }
  if (is_foreign || merges) {
    source.facts().options = options;
  }
  for (const Setting& setting : settings_under(line.overrides, {"model."})) {
    if (source.facts().options[setting.key] != setting.value) {
      refuse(setting, "the checkpoint already records this, or does not need it; leave it out");
    }
  }
  conversion.source = &source;
  conversion.destination = destination.local_path();
  conversion.layout = is_foreign ? layout : "";
  const std::filesystem::path local = target.convert(conversion);
  progress.reset();
  const std::string written = destination.deliver(local, target);
  print((line.json ? to_json({{"path", written}}) : printable(written)) + '\n');
  return ExitCode::done;
}

}  // namespace trainer
