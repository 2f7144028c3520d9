// The interface that a checkpoint format implements to get a whole checkpointer from the SDK.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/share.h>
#include <trainer/sdk/checkpoint/team.h>

namespace trainer::sdk {

/// How one checkpoint is named, written and read. A checkpoint may be a file or a folder. Any
/// thread may call these functions, so they must change no state.
class CheckpointFormat {
 public:
  CheckpointFormat() = default;
  CheckpointFormat(const CheckpointFormat&) = delete;
  CheckpointFormat& operator=(const CheckpointFormat&) = delete;
  virtual ~CheckpointFormat() = default;

  virtual std::string name_for(int64_t step) const = 0;
  /// Another name for a step, when its usual name and `taken` such other names are in use. It must
  /// sort after them. If there is none, that save fails.
  virtual std::optional<std::string> other_name_for(int64_t /*step*/, int /*taken*/) const {
    return std::nullopt;
  }
  /// Appended to the name until the commit, and again while the checkpoint is being deleted.
  virtual std::string_view unfinished_suffix() const = 0;
  /// The step in a name that `name_for` could have given.
  virtual std::optional<int64_t> step_in(std::string_view name) const = 0;
  /// Whether a user who gives a copy this name means the checkpoint, and not a folder for it.
  virtual bool can_name_one(std::string_view name) const { return step_in(name).has_value(); }
  /// The step after which a copy of `source` is named.
  virtual std::optional<int64_t> label_of(const CheckpointReader& source) const {
    return source.facts().step;
  }
  /// Whether something with a step's name is a checkpoint, sound or damaged.
  virtual bool is_checkpoint(const std::filesystem::path& path) const = 0;
  /// Tells a format that keeps an index which checkpoints are in the folder now, oldest first. An
  /// exception becomes only a warning.
  virtual void note_folder(const std::filesystem::path& /*folder*/,
                           const std::vector<std::filesystem::path>& /*checkpoints*/,
                           bool /*is_of_a_run*/) const {}

  /// Creates `path` from arrays in host memory. All of the team call it at once, within `together`,
  /// so they may meet, and any may throw. The caller commits `path` once all have returned, and
  /// removes it on failure. Sync each file before closing it: rank 0 cannot sync another host's
  /// writes, and a network disk reports a failed write only to the descriptor that wrote. A
  /// FileError is tried again; any other exception is final.
  virtual void write(const Share& share, const std::filesystem::path& path, Team& team) const = 0;

  /// Writes `path` on one worker, from another checkpoint that may be larger than memory.
  virtual void copy(CheckpointReader& source, const std::filesystem::path& path) const = 0;

  /// The names of the layouts of the format's own ecosystem.
  virtual std::vector<std::string> layouts() const { return {}; }
  /// A view of `ours` in one of those.
  virtual std::unique_ptr<CheckpointReader> in_layout(CheckpointReader& /*ours*/,
                                                      std::string_view /*layout*/) const {
    return nullptr;
  }

  /// Implements Checkpointer::open.
  virtual std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const = 0;
  /// The Unix seconds at which it was written, if that can be told.
  virtual std::optional<double> written_at(const std::filesystem::path& path) const = 0;
  /// Whether another program has rewritten it, in which case retention spares it.
  virtual bool is_rewritten(const std::filesystem::path& /*path*/) const { return false; }
  /// Whether rank 0 takes all workers' shares from the scratch folder, to write them as one file.
  virtual bool joins_shares() const { return false; }
};

}  // namespace trainer::sdk
