// An optional ability of a checkpointer: to have its local saves copied to other hosts.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace trainer {

/// What a host's replicator needs to know. It stays the same for as long as the launcher lives.
struct Briefing {
  /// The replicator copies what appears here, unless its name begins with a dot, into the next
  /// host's `incoming`, and then removes it. The last two to arrive there stay.
  std::filesystem::path outgoing;
  std::filesystem::path incoming;
  /// Opaque to the host, which passes it to `back_up`.
  std::string backups;
};

/// Optional, for a checkpointer whose workers write only to their own hosts. A replicator on each
/// host, which outlives them, copies the checkpoints to other hosts and to persistent storage.
class Replicated {
 public:
  static constexpr std::string_view id = "replicated/1";

  /// Called in a worker, after `start`.
  virtual Briefing briefing() const = 0;

  /// Called in the replicator, many times a second, on a checkpointer with the same options and no
  /// claim. Does what is waiting to be done, and returns whether there was anything.
  virtual bool back_up(const std::string& backups) const = 0;

 protected:
  ~Replicated() = default;
};

}  // namespace trainer
