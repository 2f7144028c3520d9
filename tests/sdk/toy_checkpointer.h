// The SDK's checkpointer around a format so small that it cannot hide its faults.
#pragma once

#include <map>

#include <trainer/sdk/checkpoint/persistent_checkpointer.h>
#include <trainer/sdk/io/file.h>

#include "storage_testing.h"

namespace trainer::testing {

class IdReader final : public CheckpointReader {
 public:
  static inline const StatePath interim{"run", "checkpointer", "is_interim"};

  explicit IdReader(const std::filesystem::path& path)
      : scalars_{{{"run", "id"}, contents_of(path / "id")}} {
    if (const std::string loss = contents_of(path / "loss"); !loss.empty()) {
      scalars_[{"run", "evaluation", "loss"}] = std::stod(loss);
    }
    if (std::filesystem::exists(path / "interim")) {
      scalars_[interim] = true;
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }
  void read_all(std::span<const ArrayRead>) override { FAIL("a tier has no need of the arrays"); }

 private:
  std::vector<StoredArray> arrays_;
  StateScalars scalars_;
  CheckpointFacts facts_;
};

using WriteHook = std::function<void(const StateTree&)>;

/// `s<step>/id` and `s<step>/arrays/weight`, neither of which it syncs. `time` and `loss` are a
/// test's.
class ToyFormat final : public sdk::CheckpointFormat {
 public:
  ToyFormat(const WriteHook& while_writing, int& looks)
      : while_writing_(&while_writing), looks_(&looks) {}

  std::string name_for(int64_t step) const override { return "s" + std::to_string(step); }
  std::string_view unfinished_suffix() const override { return ".tmp"; }
  std::optional<int64_t> step_in(std::string_view name) const override {
    const bool fits = name.size() > 1 && name.find_first_not_of("0123456789", 1) == name.npos;
    return fits ? std::optional(std::stoll(std::string(name.substr(1)))) : std::nullopt;
  }
  bool is_checkpoint(const std::filesystem::path& path) const override {
    ++*looks_;
    return std::filesystem::is_directory(path);
  }

  void write(const sdk::Share& share, const std::filesystem::path& path,
             sdk::Team&) const override {
    const StateTree& state = share.state;
    std::filesystem::create_directories(path / "arrays");
    sdk::File::create(path / "id").append(state.scalars.at({"run", "id"}).string());
    if (state.scalars.contains(IdReader::interim)) {
      sdk::File::create(path / "interim");
    }
    if (step_in(path.stem().string())) {  // Not for the trial commit at start-up.
      (*while_writing_)(state);
    }
    sdk::File::create(path / "arrays/weight").append(sdk::bytes_of(state.arrays.front()));
  }

  void copy(CheckpointReader&, const std::filesystem::path&) const override {
    FAIL("a tier copies nothing");
  }

  std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const override {
    ++*looks_;
    return std::make_unique<IdReader>(path);
  }
  std::optional<double> written_at(const std::filesystem::path& path) const override {
    const std::string time = contents_of(path / "time");
    return time.empty() ? std::nullopt : std::optional(std::stod(time));
  }

 private:
  const WriteHook* while_writing_;
  int* looks_;
};

struct ToyCheckpointer {
  /// A new process, with these options, on the same run folder.
  ToyRun& launch(const std::map<std::string, Value>& settings = {},
                 std::optional<int64_t> restored = std::nullopt) {
    run.reset();
    checkpointer.reset();
    options.emplace("checkpoint");
    sdk::PersistentCheckpointer::declare_options(*options);
    for (const auto& [name, value] : settings) {
      options->set(name, value, "the test");
    }
    checkpointer.emplace(*options, std::make_unique<ToyFormat>(while_writing, looks));
    return run.emplace(*checkpointer, scratch.path(), restored);
  }

  bool due(const SaveMoment& moment) { return checkpointer->due(moment) != 0; }
  bool due_after(double seconds) { return due({.step = 99, .now = ToyRun::began + seconds}); }

  ScratchFolder scratch;
  std::filesystem::path folder = scratch.path() / "checkpoints";
  CapturedLog log;
  WriteHook while_writing = [](const StateTree&) {};
  /// How often the format has been asked about a checkpoint.
  int looks = 0;
  std::optional<Options> options;
  std::optional<sdk::PersistentCheckpointer> checkpointer;
  std::optional<ToyRun> run;
};

}  // namespace trainer::testing
