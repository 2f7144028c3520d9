#include <algorithm>
#include <charconv>
#include <filesystem>
#include <format>
#include <string>
#include <system_error>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

/// The folder of MaxText's run, which may be a URL; empty if it has none.
std::string take_run_folder(Translation& keys) {
  const std::string base = keys.text("base_output_directory");
  const std::string name = keys.text("run_name");
  if (base.empty() || name.empty()) {
    keys.note(
        "run.dir has its default. To resume a run of MaxText, import with its "
        "base_output_directory and run_name.");
    return {};
  }
  const std::string folder = std::filesystem::path(base) / name;
  return is_url(folder) ? folder : absolute_path(folder);
}

/// MaxText's folder N holds N + 1 updates. One that is not committed has a suffix.
int64_t steps_saved_in(Translation& keys, const std::filesystem::path& folder) {
  int64_t steps = 0;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(folder, failure), end; entry != end;
       entry.increment(failure)) {
    const std::string name = entry->path().filename();
    const std::string_view digits = name;
    uint32_t label = 0;
    const auto [last, trouble] = std::from_chars(digits.begin(), digits.end(), label);
    if (trouble == std::errc() && last == digits.end()) {
      steps = std::max(steps, int64_t{label} + 1);
    }
  }
  if (failure && failure != std::errc::no_such_file_or_directory) {
    keys.refuse("base_output_directory",
                std::format("cannot list {}: {}; make it readable, or choose another run_name",
                            folder.string(), failure.message()));
  }
  return steps;
}

void start_from(Translation& keys, const std::string& path, bool takes_state,
                const std::string& source) {
  if (is_url(path)) {
    keys.note(std::format("{} is a URL. Mount or copy it, and name it in run.init_from.", path));
  }
  keys.set("run.init_from", is_url(path) ? path_to_replace("run.init_from") : absolute_path(path),
           source);
  if (takes_state) {
    keys.set("run.init_states", "all", source);
    keys.note(
        "The run takes MaxText's weights, optimizer state and step, but not its position in the "
        "data: the data starts from the beginning, and some of it may be seen again.");
  }
  if (keys.option("model.arch") != Value("llama") || !keys.option("model.qk_norm").empty() ||
      !keys.option("model.sliding_window").empty() ||
      !keys.option("model.attention_sinks").empty() || keys.boolean("fused_qkv", false) ||
      keys.boolean("fused_mlp", false)) {
    keys.note(
        "Of MaxText's checkpoints, trainer reads only those of llama2 and mistral blocks without "
        "fused matrices or sinks. Set run.init_from to one in another format, such as Hugging "
        "Face's.");
  }
}

/// Whether that run has checkpoints cannot be seen from here, so the user has to decide.
void leave_start_open(Translation& keys, const std::string& url, const std::string& source) {
  keys.set("run.init_from", path_to_replace("run.init_from"), source);
  keys.set("run.init_states", "all", source);
  keys.note(std::format(
      "{} is a URL, so it is unknown whether the run has checkpoints, and this file is refused. To "
      "resume that run, mount the bucket and import with base_output_directory=MOUNT. To begin "
      "anew, import with base_output_directory=NEW_FOLDER.",
      url));
}

}  // namespace

int64_t translate_start(Translation& keys) {
  keys.set("run.seed", keys.integer("init_weights_seed", 0), "init_weights_seed");
  const std::filesystem::path folder = take_run_folder(keys);
  const std::string source = "base_output_directory, run_name";
  const bool is_remote = is_url(folder.string());
  if (!folder.empty() && !is_remote) {
    keys.set("run.dir", (folder / "trainer").string(), source);
  }

  const bool restores = keys.option("checkpoint.name") != Value("none");
  const std::string parameters = keys.text("load_parameters_path");
  const std::string state = keys.text("load_full_state_path");
  if (!parameters.empty() && !state.empty()) {
    keys.refuse("load_full_state_path",
                "load_parameters_path is set too; leave out one of the two");
  }
  if (!restores && !(parameters + state).empty()) {
    keys.refuse("enable_checkpointing", "MaxText loads no checkpoint without it; set it to true");
  }
  if (restores && is_remote) {
    leave_start_open(keys, folder, source);
    return 0;
  }
  const int64_t steps_done =
      restores && !folder.empty() ? steps_saved_in(keys, folder / "checkpoints") : 0;
  if (steps_done > 0) {
    start_from(keys, folder / "checkpoints", true, source);
  } else if (!state.empty()) {
    start_from(keys, state, true, "load_full_state_path");
  } else if (!parameters.empty()) {
    start_from(keys, parameters, false, "load_parameters_path");
  } else {
    keys.note(
        "The run starts from random weights, which are drawn trainer's way: the embeddings and the "
        "output projections are smaller than MaxText's.");
  }
  return steps_done;
}

}  // namespace trainer::orbax::maxtext_config
