// `ckpt convert`.
#include <algorithm>
#include <array>
#include <csignal>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/io/file.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "loader/spelling.h"
#include "loop/setting_filter.h"
#include "observe/text.h"
#include "restore/checkpoint_finder.h"
#include "restore/export_options.h"
#include "restore/tokenizer_source.h"

namespace trainer {
namespace {

std::optional<DType> dtype_of(const std::string& flag) {
  if (flag.empty()) {
    return std::nullopt;
  }
  constexpr std::array<std::pair<std::string_view, DType>, 4> types{{{"fp16", DType::float16},
                                                                     {"bf16", DType::bfloat16},
                                                                     {"fp32", DType::float32},
                                                                     {"fp64", DType::float64}}};
  for (const auto& [name, dtype] : types) {
    if (lower_case(flag) == name || lower_case(flag) == name_of(dtype)) {
      return dtype;
    }
  }
  throw Refusal(std::format("--dtype takes fp32, bf16, fp16 or fp64, not '{}'", flag));
}

}  // namespace

ExitCode convert_command(const Invocation& invocation) {
  (void)std::signal(SIGXFSZ, SIG_IGN);
  const CommandLine& line = invocation.line;
  refuse_overrides_outside({"checkpoint.", "model.", tokenizer_key, "data.chat.", "data.end_token"},
                           line);
  // These say when a run saves, and what it keeps.
  refuse_overrides_under(
      {"checkpoint.every", "checkpoint.at_steps", "checkpoint.continuous", "checkpoint.initial",
       "checkpoint.final", "checkpoint.async", "checkpoint.keep", "checkpoint.local_every",
       "checkpoint.local_keep", "checkpoint.read_once"},
      line);
  const std::optional<DType> dtype = dtype_of(line.conversion.dtype);
  CheckpointFinder finder(*invocation.catalog, line.overrides);
  std::vector<std::string> for_the_source = reading_overrides;
  for_the_source.emplace_back("checkpoint.maxtext.");
  Checkpointer& target = finder.named(line.conversion.to, for_the_source);
  const auto* exporter = target.as<ModelExporter>();
  if (exporter == nullptr) {
    refuse_overrides_under({"data."}, line);
  }
  FoundCheckpoint checkpoint = finder.open(line.operand);

  const std::filesystem::path destination = destination_of(line.second_operand);
  if (sdk::is_inside(destination, checkpoint.path())) {
    throw Refusal(
        std::format("{} is the checkpoint to convert, or lies in it; choose another destination",
                    destination.string()));
  }

  // A format recognises only the layouts of its own ecosystem.
  const std::string layout = exporter != nullptr && line.conversion.layout.empty()
                                 ? exporter->layout()
                                 : lower_case(line.conversion.layout);
  const bool keeps_names = layout.empty() && (checkpoint.stored().facts().layout.empty() ||
                                              target.open(checkpoint.path()) != nullptr);
  if (keeps_names || checkpoint.stored().facts().layout.empty()) {
    refuse_overrides_under({"model."}, line);
  }
  CheckpointReader& reader = keeps_names ? checkpoint.whole() : checkpoint.ours();
  const bool is_foreign = !layout.empty() && layout != "trainer";
  sdk::Rearranged source(reader);
  for (const StoredArray& array : reader.arrays()) {
    source.add_copy(array, array.path, array.dtype);
  }
  if (exporter != nullptr) {
    source.facts().options =
        options_to_export(checkpoint, line.overrides, finder, *invocation.catalog);
  } else if (is_foreign) {
    for (const Setting& setting :
         settings_under(checkpoint.settings(), {"model.", "data.sequence_length"})) {
      source.facts().options[setting.key] = setting.value;
    }
  }
  for (const Setting& setting : settings_under(line.overrides, {"model."})) {
    if (source.facts().options[setting.key] != setting.value) {
      refuse(setting, "the checkpoint tells this itself, or has no use for it; leave it out");
    }
  }
  const std::filesystem::path written = target.convert({.source = &source,
                                                        .destination = destination,
                                                        .layout = is_foreign ? layout : "",
                                                        .dtype = dtype});
  print((line.json ? to_json({{"path", written.string()}}) : printable(written.string())) + '\n');
  return ExitCode::done;
}

}  // namespace trainer
