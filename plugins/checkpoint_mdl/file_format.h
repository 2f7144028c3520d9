// Cerebras' .mdl files as a format of the shared checkpointer.
#pragma once

#include <trainer/api/options.h>
#include <trainer/sdk/checkpoint/format.h>

#include "reader.h"

namespace trainer::mdl {

/// Each step is one file, named as Model Zoo names it.
class FileFormat final : public sdk::CheckpointFormat {
 public:
  static void declare_options(Options& options);
  explicit FileFormat(const Options& options);
  explicit FileFormat(const ReadOptions& reading = {}) : reading_(reading) {}

  std::string name_for(int64_t step) const override;
  /// Adds the local time to the name, and one more second for each name that is already taken.
  std::optional<std::string> other_name_for(int64_t step, int taken) const override;
  std::string_view unfinished_suffix() const override { return ".tmp"; }
  std::optional<int64_t> step_in(std::string_view name) const override;
  bool can_name_one(std::string_view name) const override { return name.ends_with(".mdl"); }
  bool is_checkpoint(const std::filesystem::path& path) const override;
  void note_folder(const std::filesystem::path& folder,
                   const std::vector<std::filesystem::path>& checkpoints,
                   bool is_of_a_run) const override;

  void write(const sdk::Share& share, const std::filesystem::path& path,
             sdk::Team& team) const override;
  void copy(CheckpointReader& source, const std::filesystem::path& path) const override;

  std::vector<std::string> layouts() const override { return {"modelzoo"}; }
  std::unique_ptr<CheckpointReader> in_layout(CheckpointReader& ours,
                                              std::string_view layout) const override;

  std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const override;
  std::optional<double> written_at(const std::filesystem::path& path) const override;
  bool is_rewritten(const std::filesystem::path& path) const override;
  bool joins_shares() const override { return true; }

 private:
  ReadOptions reading_;
};

}  // namespace trainer::mdl
