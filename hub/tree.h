// The list of a commit's files, as the Hub's API gives it and as the cache keeps it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace trainer::hub {

struct RemoteFile {
  /// Names its blob: the SHA-256 of a large file, and Git's hash of any other. In a tree it is
  /// empty if the Hub has withheld it.
  std::string etag;
  std::optional<uint64_t> size;
};

/// By path. Every path stays inside its folder.
using Tree = std::map<std::string, RemoteFile>;

// All of these throw Damage, which names `where`.

/// Reads the text of the cache's `trees/COMMIT.json`.
Tree parse_tree(std::string_view text, std::string_view where);

/// Makes that text from the pages of the API's list.
class TreeText {
 public:
  /// Returns the number of its entries, folders included.
  size_t add_page(std::string_view page, std::string_view where);
  std::string text() const { return R"({"format_version":1,"files":{)" + files_ + "}}"; }

 private:
  std::string files_;
};

/// The commit in the API's description of a revision.
std::string commit_in(std::string_view description, std::string_view where);

}  // namespace trainer::hub
