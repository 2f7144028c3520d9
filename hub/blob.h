// Downloads one file's contents into a repository's `blobs`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <trainer/hub/name.h>
#include <trainer/hub/transfers.h>
#include <trainer/hub/tree.h>

namespace trainer::hub {

/// A name beside `path` that no other process uses.
std::filesystem::path private_name_beside(const std::filesystem::path& path);

class Blob {
 public:
  Blob(const Name& name, std::string path, RemoteFile file);

  /// The file's path in the repository.
  const std::string& file() const { return file_; }
  const std::filesystem::path& path() const { return path_; }
  bool is_here() const;
  /// What the disk holds of it by now, whichever process is downloading it.
  uint64_t bytes_here() const;
  /// 0 if the Hub does not tell it.
  uint64_t size() const { return remote_.size.value_or(0); }

  /// Resumes an earlier download, or waits for another process's. The blob appears only once it is
  /// whole, checked and synced.
  void download(const std::string& commit, const Pulse& pulse) const;

 private:
  std::filesystem::path unfinished() const { return path_.string() + ".incomplete"; }

  const Name* name_;
  std::string file_;
  RemoteFile remote_;
  std::filesystem::path path_;
};

}  // namespace trainer::hub
