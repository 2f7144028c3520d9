// What stands in for a lock on a file system that has none, as Lustre and NFS may not.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include <trainer/sdk/io/file.h>

namespace trainer::sdk {

/// The holder's name is in a file, which it touches every second. A holder on this host is simply
/// looked up, and one elsewhere counts as dead once the file has lain still for `seconds`.
class Lease {
 public:
  static constexpr int seconds = 10;

  /// The contents of a file that this process holds. The first line is for the user.
  static std::string signature();
  /// Whether the process with that signature is alive; nothing unless it is of this host.
  static std::optional<bool> is_alive_here(const std::string& signature);
  /// Whether the holder named in that file is alive. This may take `seconds`.
  static bool is_held(const std::filesystem::path& path);

  /// Keeps touching `file`, which must outlive this. If the process has been stopped for so long
  /// that another has taken over, it ends at once, and so writes nothing more.
  explicit Lease(const File& file);

 private:
  std::jthread renewer_;
};

/// False if the file has been removed or replaced since it was opened.
bool still_has_its_name(const File& file);

}  // namespace trainer::sdk
