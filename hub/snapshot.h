// One commit of a repository, in the cache that Hugging Face's own tools use too:
//
//   REPOSITORY/blobs/HASH               the contents of a file
//   REPOSITORY/snapshots/COMMIT/PATH    a link to those
//   REPOSITORY/refs/REVISION            the commit of a branch or a tag
//   REPOSITORY/trees/COMMIT.json        the list of all files
//   REPOSITORY/.no_exist/COMMIT/PATH    notes that there is no such file
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <trainer/hub/name.h>
#include <trainer/hub/tree.h>

namespace trainer::hub {

/// It asks the Hub only what the cache cannot tell. Its functions throw a Refusal with the remedy.
class Snapshot {
 public:
  using Paths = std::vector<std::string>;

  Snapshot(Name name, std::string commit);

  /// The commit that the cache has for the name's revision, if it has any of its files.
  static std::optional<Snapshot> cached(const Name& name);
  /// The commit that the revision stands for on the Hub, which is asked through its API.
  static Snapshot newest(const Name& name);
  /// The same by asking for these files in turn, since some mirrors of models have no API.
  static Snapshot newest(const Name& name, const Paths& likely_files);

  const Name& name() const { return name_; }
  const std::string& commit() const { return commit_; }
  /// It need not exist yet.
  std::filesystem::path folder() const { return repository_ / "snapshots" / commit_; }
  bool has_here(const std::string& path) const;

  /// All files of the commit.
  const Tree& tree();
  /// Those of the files that the commit has.
  Paths existing(const Paths& paths);
  /// Downloads those of the files that are not here. They appear together, in their order.
  void fetch(const Paths& paths);

 private:
  std::filesystem::path tree_file() const { return repository_ / "trees" / (commit_ + ".json"); }
  std::filesystem::path absence_note(const std::string& path) const {
    return repository_ / ".no_exist" / commit_ / path;
  }
  void read_cached_tree();
  /// Adds to `answers_`. Returns whether the Hub has shown that it knows the commit.
  bool ask_about(const Paths& paths);
  void download(const Paths& missing);
  void note_revision() const;

  Name name_;
  std::string commit_;
  std::filesystem::path repository_;
  std::optional<Tree> tree_;
  /// Nothing for a file that does not exist.
  std::map<std::string, std::optional<RemoteFile>> answers_;
  /// The Hub has just said that the revision stands for the commit.
  bool is_newest_ = false;
};

}  // namespace trainer::hub
