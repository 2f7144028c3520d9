#include <trainer/sdk/io/faulty_disk.h>
#include <trainer/sdk/io/file.h>

#include "storage_testing.h"

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;
using namespace testing;

struct Fixture {
  Fixture() { scratch.write("disk/old", "old"); }

  /// "name=contents" for each file that a power cut would leave.
  std::string survivors(bool has_latest_names) {
    const fs::path copy = scratch.path() / std::to_string(++copies);
    disk->copy_survivors(copy, [=] { return has_latest_names; });
    std::string text;
    for (const fs::path& file : files_under(copy)) {
      text += fs::relative(file, copy).string() + '=' + contents_of(file) + ' ';
    }
    return text;
  }

  ScratchFolder scratch;
  fs::path root = scratch.path() / "disk";
  std::optional<FaultyDisk> disk;
  int copies = 0;
};

TEST_CASE_FIXTURE(Fixture, "a power cut loses the names and the contents that were not synced") {
  disk.emplace(root);
  File file = File::create(root / "new");
  file.append("one");
  remove_tree(root / "old");
  CHECK(survivors(false) == "old=old ");
  CHECK(survivors(true) == "new= ");
  file.sync();
  file.append("two");
  CHECK(survivors(false) == "old=old ");
  sync_folder(root);
  CHECK(survivors(false) == "new=one ");
}

TEST_CASE_FIXTURE(Fixture, "a folder that is renamed before it is synced may come back empty") {
  disk.emplace(root);
  create_folders(root / "unfinished");
  write_file(root / "unfinished/file", "bytes");
  rename_durably(root / "unfinished", root / "committed");
  CHECK(survivors(false) == "old=old ");
  CHECK(survivors(true) == "committed/file=bytes old=old ");
}

TEST_CASE_FIXTURE(Fixture, "the chosen calls fail, and only in the root") {
  disk.emplace(root).fail_calls(1, 1);
  write_file(scratch.path() / "outside", "bytes");
  CHECK(message_of<FileError>([&] { write_file(root / "file", "bytes"); }) ==
        containing("cannot write " + (root / "file").string() + ": Input/output error"));
  write_file(root / "file", "bytes");
  CHECK(disk->calls() == 5);
}

TEST_CASE_FIXTURE(Fixture, "a full disk takes what fits, and more once there is room") {
  disk.emplace(root).set_capacity(7);
  CHECK(message_of<FileError>([&] { write_file(root / "file", "123456"); }) ==
        containing("No space left"));
  CHECK(contents_of(root / "file") == "1234");
  remove_tree(root / "old");
  write_file(root / "file", "123456");
  CHECK(contents_of(root / "file") == "123456");
}

}  // namespace
}  // namespace trainer::sdk
