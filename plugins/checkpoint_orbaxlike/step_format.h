// Orbax's step folders as a format of the shared checkpointer.
#pragma once

#include <trainer/sdk/checkpoint/format.h>

#include "format_options.h"

namespace trainer::orbax {

/// One step of an Orbax CheckpointManager: `<step>/items`, as MaxText names it.
class StepFormat final : public sdk::CheckpointFormat {
 public:
  explicit StepFormat(const FormatOptions& options = {}) : options_(options) {}

  std::string name_for(int64_t step) const override { return std::to_string(step); }
  std::string_view unfinished_suffix() const override { return ".orbax-checkpoint-tmp"; }
  std::optional<int64_t> step_in(std::string_view name) const override;
  std::optional<int64_t> label_of(const CheckpointReader& source) const override;
  bool is_checkpoint(const std::filesystem::path& path) const override;

  void write(const sdk::Share& share, const std::filesystem::path& path,
             sdk::Team& team) const override;
  void copy(CheckpointReader& source, const std::filesystem::path& path) const override;

  std::vector<std::string> layouts() const override { return {"maxtext", "maxtext-unscanned"}; }
  std::unique_ptr<CheckpointReader> in_layout(CheckpointReader& ours,
                                              std::string_view layout) const override;

  /// Takes a step's folder or that of a tree item.
  std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const override;
  std::optional<double> written_at(const std::filesystem::path& path) const override;

 private:
  FormatOptions options_;
};

}  // namespace trainer::orbax
