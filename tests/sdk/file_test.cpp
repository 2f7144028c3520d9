#include <trainer/sdk/io/faulty_disk.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/streamed_file.h>

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include <trainer/sdk/io/folder_lock.h>

#include "dice.h"
#include "storage_testing.h"

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;
using namespace testing;

TEST_CASE("a file is appended to, read at offsets, cut and mapped") {
  const ScratchFolder scratch;
  const fs::path path = scratch.path() / "ein Ordner 文件";
  File::create(path).append("gone");
  File::create(path).append("one ");
  File file = File::open_to_append(path);
  file.append("two three");
  CHECK(file.read_at(4, 3) == "two");
  file.truncate(7);
  file.append("!");
  CHECK(MappedFile(path).text() == "one two!");
  CHECK(MappedFile(scratch.write("empty", "")).text().empty());
  CHECK(message_of<FileError>([&] { file.read_at(6, 3); }) ==
        containing(path.string() + " is cut short: it has 8 bytes where 9 are needed"));
}

TEST_CASE("what is no readable file is named with the cause, and a pipe is not waited for") {
  const ScratchFolder scratch;
  const fs::path pipe = scratch.path() / "pipe";
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  const auto failure = [](const fs::path& path) {
    return message_of<FileError>([&] { File::open(path); });
  };
  CHECK(failure(pipe) == containing(pipe.string() + ": it is a pipe"));
  CHECK(failure(scratch.path()) == containing("it is a folder"));
  CHECK(failure(scratch.path() / "absent") == containing("absent: No such file"));
}

TEST_CASE("read_file keeps to its limit, and finds the end of a file that reports no size") {
  const ScratchFolder scratch;
  const std::string bytes(40000, 'x');
  const fs::path path = scratch.write("file", bytes);
  CHECK(read_file(path, bytes.size()) == bytes);
  CHECK(message_of<FileError>([&] { read_file(path, bytes.size() - 1); }) ==
        containing("larger than the limit of 39999"));
  CHECK(read_file("/proc/self/status", 1 << 20).starts_with("Name:"));
  CHECK_THROWS_AS(read_file("/proc/self/status", 4), FileError);
}

TEST_CASE("an atomic write syncs the new contents before they take the name, and the name after") {
  const ScratchFolder scratch;
  const fs::path path = scratch.write("file", "old");
  std::vector<std::string> seen;
  const SyncHook hook([&](const fs::path& synced) {
    seen.push_back((synced == scratch.path() ? "folder" : contents_of(synced)) + " while " +
                   contents_of(path));
    return 0;
  });
  write_file_atomically(path, "new");
  CHECK(seen == std::vector<std::string>{"new while old", "folder while new"});
}

TEST_CASE("an atomic write that fails leaves the old contents and nothing else") {
  const ScratchFolder scratch;
  const fs::path path = scratch.write("file", "old");
  const SyncHook full_disk([](const fs::path&) { return ENOSPC; });
  CHECK(message_of<FileError>([&] { write_file_atomically(path, "new"); }) ==
        containing("No space left on device; free some space"));
  CHECK(contents_of(path) == "old");
  CHECK(list_folder(scratch.path()) == std::vector{path});
}

TEST_CASE("a streamed file holds what was appended, whatever the pieces and the way to the disk") {
  Dice dice(43);
  const std::string bytes = dice.bytes((size_t{69} << 20U) + 123);
  const ScratchFolder scratch;
  Caching caching = Caching::avoid;
  SUBCASE("around the page cache") {}
  SUBCASE("through it") {
    caching = Caching::keep;
  }
  StreamedFile file(scratch.path() / "file", caching);
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::string_view piece = rest.substr(0, dice.below(size_t{3} << 20U));
    file.append(bytes_of(piece));
    rest.remove_prefix(piece.size());
  }
  file.sync();
  CHECK((contents_of(file.path()) == bytes));
}

TEST_CASE("a streamed file's failure comes out, though another thread met it") {
  const ScratchFolder scratch;
  FaultyDisk disk(scratch.path());
  disk.set_capacity((size_t{1} << 20U) + 1);
  StreamedFile file(scratch.path() / "file", Caching::avoid);
  CHECK(message_of<FileError>([&] {
          file.append(std::vector<std::byte>(size_t{8} << 20U));
          file.sync();
        }) == containing("No space left"));
}

TEST_CASE("each new folder is synced into its parent") {
  const ScratchFolder scratch;
  std::vector<fs::path> synced;
  const SyncHook hook([&](const fs::path& path) {
    synced.push_back(path);
    return EINVAL;  // As from a file system that cannot sync folders, which is no failure.
  });
  create_folders(scratch.path() / "a/b");
  create_folders(scratch.path() / "a/b");
  CHECK(synced == std::vector{scratch.path(), scratch.path() / "a"});
}

TEST_CASE("removing a tree does not follow links") {
  const ScratchFolder scratch;
  const fs::path kept = scratch.write("outside/file", "kept");
  const fs::path tree = scratch.write("tree/file", "").parent_path();
  fs::create_directory_symlink(kept.parent_path(), tree / "link");
  remove_tree(tree);
  remove_tree(tree);
  CHECK(names_in(scratch.path()) == "outside");
  CHECK(contents_of(kept) == "kept");
}

TEST_CASE("a lock removes the folders that it made, unless they have been used") {
  const ScratchFolder scratch;
  {
    const FolderLock unused(scratch.path() / "unused/deep");
    const FolderLock used(scratch.path() / "used");
    const FolderLock other_purpose(scratch.path() / "used", "checkpoint");
    scratch.write("used/file", "");
  }
  CHECK(names_in(scratch.path()) == "used");
  CHECK(list_folder(scratch.path() / "used").size() == 1);
}

TEST_CASE("C11 a lock names its living holder, and is free once the holder is killed") {
  const ScratchFolder scratch;
  const pid_t holder = ::fork();
  REQUIRE(holder >= 0);
  if (holder == 0) {
    try {
      const FolderLock lock(scratch.path());
      ::raise(SIGSTOP);
    } catch (const Error&) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(holder, &status, WUNTRACED);
  REQUIRE(WIFSTOPPED(status));
  CHECK_THROWS_WITH_AS(FolderLock(scratch.path()),
                       containing("in use by process " + std::to_string(holder)), Refusal);
  ::kill(holder, SIGKILL);
  ::waitpid(holder, &status, 0);
  CHECK_NOTHROW(FolderLock(scratch.path()));
}

}  // namespace
}  // namespace trainer::sdk
