// The frozen base: the constant arrays of a run, which it stores once for all its checkpoints.
//
// A base is a checkpoint of its own in the folder `frozen` of the persistent tier, named after a
// digest of its elements. It is committed before the first checkpoint that records its name, and no
// run deletes one. A local tier has a link to that folder.
#pragma once

#include <atomic>
#include <filesystem>
#include <future>
#include <memory>
#include <string>

#include <trainer/sdk/checkpoint/tier.h>

namespace trainer::sdk {

inline constexpr const char* frozen_folder = "frozen";
/// The scalar of a checkpoint that holds the name of its base.
inline const StatePath frozen_base_mark{"run", "checkpointer", "frozen_base"};

/// Stores the base on a thread of its own. Its calls come from the training thread.
class FrozenBase {
 public:
  /// Gives the base's name once that is durable, or throws on all workers.
  using Name = std::shared_future<std::string>;

  /// The format and the claimed tier must outlive it.
  FrozenBase(const CheckpointFormat& format, const Tier& persistent, Coordinator* coordinator);
  FrozenBase(const FrozenBase&) = delete;
  FrozenBase& operator=(const FrozenBase&) = delete;
  ~FrozenBase() { wait(); }

  /// All workers call it alike. It writes the constant arrays of `state`, unless a sound copy is
  /// there. Once that has succeeded, it touches the disk only if it `looks_again`.
  Name store(const StateTree& state, bool looks_again);
  void wait() const;

  /// Lets the checkpoints in a local tier's folder find the base. Any thread may call it.
  void link_from(const std::filesystem::path& local_folder) const;

 private:
  void ensure(StateTree constants);
  std::string name_for(const StateTree& constants);
  bool is_sound(const StateTree& constants);
  std::filesystem::path path() const;

  const CheckpointFormat* format_;
  const Tier* persistent_;
  std::filesystem::path folder_;
  Team team_;
  /// It does not change once `has_stored_` is set.
  std::string name_;
  std::atomic<bool> has_stored_ = false;
  Name latest_;
};

/// Joins the checkpoint at `path` with its base, which lies beside it or else in
/// `persistent_folder`. Throws Damage if there is none. Returns a reader that needs no base as it
/// is.
std::unique_ptr<CheckpointReader> with_frozen_base(std::unique_ptr<CheckpointReader> reader,
                                                   const std::filesystem::path& path,
                                                   const std::filesystem::path& persistent_folder,
                                                   const CheckpointFormat& format);

}  // namespace trainer::sdk
