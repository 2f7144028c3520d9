#include <trainer/sdk/io/publish.h>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/file_system.h>

namespace trainer::sdk {

size_t publish(const std::filesystem::path& unfinished, const std::filesystem::path& committed) {
  sync_tree(unfinished);
  const size_t bytes = size_of_tree(unfinished);
  // A file, unlike a folder, would be replaced.
  if (is_present(committed)) {
    throw Error(committed.string() + " has appeared meanwhile; move it away");
  }
  try {
    rename_durably(unfinished, committed);
  } catch (const FileError&) {
    if (!is_present(unfinished)) {
      file_system().rename(committed, unfinished);  // Renamed, but not durably.
    }
    throw;
  }
  return bytes;
}

}  // namespace trainer::sdk
