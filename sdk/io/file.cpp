#include <trainer/sdk/io/file.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <format>
#include <utility>

#include <trainer/sdk/io/file_system.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

std::string_view remedy_for(std::error_code code) {
  switch (code.value()) {
    case ENOSPC:
    case EDQUOT:
      return "free some space there, or choose another disk";
    case EFBIG:
      return "raise the limit on file size (ulimit -f), or choose another disk";
    case EACCES:
    case EPERM:
      return "check its permissions, or choose another path";
    case EROFS:
      return "choose a path on a writable disk";
    case EMFILE:
    case ENFILE:
      return "raise the limit on open files (ulimit -n)";
    case EIO:
    case ESTALE:
      return "check the disk or the mount";
    default:
      return "check the path";
  }
}

/// Repeats a system call that a signal interrupted.
template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) {
    result = call();
  }
  return result;
}

fs::path parent_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

fs::file_type type_of(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type();
}

/// Links are not followed, so a link has no entries.
std::vector<fs::path> entries_of(const fs::path& path) {
  return type_of(path) == fs::file_type::directory ? list_folder(path) : std::vector<fs::path>();
}

/// Another process may be creating it too.
void create_folder(const fs::path& folder, mode_t mode) {
  if (file_system().create_folder(folder, mode) != 0) {
    const std::error_code code = last_system_error();
    if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
      throw FileError("create the folder", folder, code);
    }
  }
}

}  // namespace

FileError::FileError(std::string_view action, const fs::path& path, std::error_code code)
    : FileError(std::format("cannot {} {}: {}; {}", action, path.string(), code.message(),
                            remedy_for(code)),
                code) {}

std::error_code last_system_error() {
  return {errno, std::generic_category()};
}

File::File(fs::path path, int flags, std::string_view action)
    : path_(std::move(path)),
      // O_NONBLOCK means nothing to a regular file, and keeps a pipe from blocking the open.
      descriptor_(uninterrupted(
          [&] { return file_system().open(path_, flags | O_CLOEXEC | O_NONBLOCK); })) {
  if (descriptor_ < 0) {
    throw FileError(action, path_, last_system_error());
  }
  struct stat status{};
  if (::fstat(descriptor_, &status) == 0 && !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    throw FileError(
        std::format("cannot {} {}: it is {}; name a regular file", action, path_.string(),
                    S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device"),
        {});
  }
}

File File::open(const fs::path& path) {
  return {path, O_RDONLY, "read"};
}

File File::create(const fs::path& path) {
  return {path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, "create"};
}

File File::open_to_append(const fs::path& path) {
  return {path, O_RDWR | O_CREAT | O_APPEND, "write"};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
}

uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) {
    throw FileError("examine", path_, last_system_error());
  }
  return static_cast<uint64_t>(status.st_size);
}

void File::read_at(uint64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count =
        uninterrupted([&] { return file_system().read(*this, offset, destination); });
    if (count < 0) {
      throw FileError("read", path_, last_system_error());
    }
    if (count == 0) {
      throw FileError(std::format("{} is cut short: it has {} bytes where {} are needed",
                                  path_.string(), size(), offset + destination.size()),
                      {});
    }
    offset += static_cast<uint64_t>(count);
    destination = destination.subspan(static_cast<size_t>(count));
  }
}

std::string File::read_at(uint64_t offset, size_t length) const {
  std::string bytes(length, '\0');
  read_at(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void File::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted([&] { return file_system().append(*this, bytes); });
    if (count < 0) {
      throw FileError("write", path_, last_system_error());
    }
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void File::truncate(uint64_t size) {
  if (uninterrupted([&] { return file_system().truncate(*this, size); }) != 0) {
    throw FileError("truncate", path_, last_system_error());
  }
}

void File::begin_sync() {
  // Only a hint: `sync` reports whatever goes wrong.
  ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void File::sync() {
  if (uninterrupted([&] { return file_system().sync(path_, descriptor_); }) != 0) {
    throw FileError("sync", path_, last_system_error());
  }
}

void File::close() {
  sync();
  // Linux frees the descriptor even if the call fails, so it is never repeated.
  if (::close(std::exchange(descriptor_, -1)) != 0) {
    throw FileError("close", path_, last_system_error());
  }
}

std::shared_ptr<const char> map_file(const File& file, size_t size) {
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (address == MAP_FAILED) {
    throw FileError("map", file.path(), last_system_error());
  }
  return {static_cast<const char*>(address),
          [address, size](const char* /*same*/) { ::munmap(address, size); }};
}

MappedFile::MappedFile(const fs::path& path) {
  const File file = File::open(path);
  size_ = file.size();
  bytes_ = size_ > 0 ? map_file(file, size_) : nullptr;
}

std::string read_file(const fs::path& path, size_t size_limit) {
  const File file = File::open(path);
  // Files under /proc and /sys report a false size, so only reading finds the end.
  std::string bytes;
  std::array<char, 16384> block{};
  const uint64_t reported = file.size();
  while (reported <= size_limit && bytes.size() <= size_limit) {
    const ssize_t count = uninterrupted([&] {
      return file_system().read(file, bytes.size(), std::as_writable_bytes(std::span(block)));
    });
    if (count < 0) {
      throw FileError("read", path, last_system_error());
    }
    if (count == 0) {
      return bytes;
    }
    bytes.reserve(reported);
    bytes.append(block.data(), static_cast<size_t>(count));
  }
  throw FileError(std::format("{} is larger than the limit of {} bytes; check that it is the right "
                              "file",
                              path.string(), size_limit),
                  {});
}

void write_file(const fs::path& path, std::string_view bytes) {
  File file = File::create(path);
  file.append(bytes);
  file.close();
}

void write_file_atomically(const fs::path& path, std::string_view bytes) {
  // The name is fixed, so what a crash leaves behind is taken over by the next write.
  const fs::path aside = parent_of(path) / ("." + path.filename().string() + ".unfinished");
  try {
    write_file(aside, bytes);
    rename_durably(aside, path);
  } catch (const FileError&) {
    file_system().remove(aside);
    throw;
  }
}

fs::path absolute_path(const std::string& text, const fs::path& base) {
  // No shell expands the tilde in a file, or in --data.train=~/text.
  const char* home = std::getenv("HOME");
  const bool in_home = text.starts_with("~/") && home != nullptr;
  fs::path result;
  const fs::path whole = fs::absolute(in_home ? fs::path(home + text.substr(1)) : base / text);
  for (const fs::path& part : whole) {
    if (part == "..") {
      // The parent of a link is that of its target.
      std::error_code error;
      const fs::path real = fs::canonical(result, error);
      result = (error ? result : real).parent_path();
    } else if (part != "." && !part.empty()) {
      result /= part;
    }
  }
  return result;
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_inside(const fs::path& path, const fs::path& outer) {
  std::error_code unknown;
  const fs::path way = fs::relative(path, outer, unknown);
  return !way.empty() && *way.begin() != "..";
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code code;
  for (fs::directory_iterator entry(folder, code); !code && entry != fs::directory_iterator();
       entry.increment(code)) {
    entries.push_back(entry->path());
  }
  if (code && code != std::errc::no_such_file_or_directory && code != std::errc::not_a_directory) {
    throw FileError("list", folder, code);
  }
  std::ranges::sort(entries);
  return entries;
}

void sync_folder(const fs::path& folder) {
  const int descriptor =
      uninterrupted([&] { return file_system().open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  if (descriptor < 0) {
    throw FileError("sync", folder, last_system_error());
  }
  const int result = uninterrupted([&] { return file_system().sync(folder, descriptor); });
  const std::error_code code = last_system_error();
  ::close(descriptor);
  // Some network file systems cannot sync a folder, and need not.
  if (result != 0 && code != std::errc::invalid_argument && code != std::errc::not_supported) {
    throw FileError("sync", folder, code);
  }
}

void create_folders(const fs::path& folder, Synced synced) {
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) {
    return;
  }
  const fs::path parent = parent_of(folder);
  if (!fs::exists(parent, ignored) && parent != folder) {
    create_folders(parent, synced);
  }
  create_folder(folder, 0777);
  if (synced == Synced::now) {
    sync_folder(parent);
  }
}

bool is_private_folder(const fs::path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

void create_private_folder(const fs::path& folder) {
  if (!is_present(folder)) {
    create_folders(parent_of(folder));
    create_folder(folder, S_IRWXU);
    sync_folder(parent_of(folder));
  }
  if (!is_private_folder(folder)) {
    throw FileError(std::format("{} is not a folder that only this user can enter; remove it, or "
                                "choose another place",
                                folder.string()),
                    {});
  }
}

void rename_durably(const fs::path& from, const fs::path& to) {
  if (file_system().rename(from, to) != 0) {
    const std::error_code code = last_system_error();
    throw FileError(std::format("rename {} to", from.string()), to, code);
  }
  sync_folder(parent_of(to));
}

size_t publish(const fs::path& unfinished, const fs::path& committed) {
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

size_t size_of_tree(const fs::path& path) {
  if (type_of(path) == fs::file_type::regular) {
    return File::open(path).size();
  }
  size_t bytes = 0;
  for (const fs::path& entry : entries_of(path)) {
    bytes += size_of_tree(entry);
  }
  return bytes;
}

void sync_tree(const fs::path& path) {
  if (type_of(path) != fs::file_type::directory) {
    File::open(path).sync();
    return;
  }
  std::ranges::for_each(list_folder(path), sync_tree);
  sync_folder(path);
}

void remove_tree(const fs::path& path) {
  std::ranges::for_each(entries_of(path), remove_tree);
  if (is_present(path) && file_system().remove(path) != 0 && errno != ENOENT) {
    throw FileError("remove", path, last_system_error());
  }
}

bool remove_if_possible(const fs::path& path) {
  try {
    remove_tree(path);
    return true;
  } catch (const FileError&) {
    return false;
  }
}

void copy_files(const std::vector<fs::path>& files, const fs::path& folder) {
  for (const fs::path& file : files) {
    const fs::path copy = folder / file.filename();
    const MappedFile original(file);
    if (!is_present(copy) || MappedFile(copy).text() != original.text()) {
      create_folders(folder);
      write_file_atomically(copy, original.text());
    }
  }
}

NewFolders::NewFolders(const fs::path& folder) {
  std::error_code ignored;
  for (fs::path missing = folder; missing.has_relative_path() && !fs::exists(missing, ignored);
       missing = missing.parent_path()) {
    missing_.push_back(missing);
  }
}

NewFolders::~NewFolders() {
  for (const fs::path& folder : missing_) {
    ::rmdir(folder.c_str());
  }
}

}  // namespace trainer::sdk
