#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace trainer {

/// What a host's replicator is to know. It stays the same for as long as the launcher lives.
struct Briefing {
  /// The replicator copies what appears here, unless its name begins with a dot, into the next
  /// host's `incoming`, and then removes it. The last two to arrive there stay.
  std::filesystem::path outgoing;
  std::filesystem::path incoming;
  /// For `back_up`.
  std::string backups;
};

/// Optional, for a checkpointer whose workers write only to their own hosts. A replicator on each
/// host, which outlives them, carries the checkpoints further.
class Replicated {
 public:
  static constexpr std::string_view id = "replicated/1";

  /// In a worker, after `start`.
  virtual Briefing briefing() const = 0;

  /// In the replicator, many times a second, on a checkpointer with the same options and no claim.
  /// Does what is waiting to be done, and returns whether there was anything.
  virtual bool back_up(const std::string& backups) const = 0;

 protected:
  ~Replicated() = default;
};

}  // namespace trainer
