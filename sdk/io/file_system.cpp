#include <trainer/sdk/io/file_system.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

std::atomic<int> abandonments{0};

std::atomic<FileSystem*>& in_use() {
  // Never destroyed, since threads may still be writing when the process exits.
  static std::atomic<FileSystem*> current{new FileSystem};
  return current;
}

}  // namespace

int FileSystem::open(const fs::path& path, int flags) {
  return ::open(path.c_str(), flags, 0666);
}

ssize_t FileSystem::read(const File& file, uint64_t offset, std::span<std::byte> destination) {
  return ::pread(file.descriptor(), destination.data(), destination.size(),
                 static_cast<off_t>(offset));
}

ssize_t FileSystem::append(const File& file, std::span<const std::byte> bytes) {
  return ::write(file.descriptor(), bytes.data(), bytes.size());
}

int FileSystem::truncate(const File& file, uint64_t size) {
  return ::ftruncate(file.descriptor(), static_cast<off_t>(size));
}

int FileSystem::sync(const fs::path& /*path*/, int descriptor) {
  return ::fsync(descriptor);
}

int FileSystem::create_folder(const fs::path& path, mode_t mode) {
  return ::mkdir(path.c_str(), mode);
}

int FileSystem::rename(const fs::path& from, const fs::path& to) {
  return ::rename(from.c_str(), to.c_str());
}

int FileSystem::remove(const fs::path& path) {
  return ::remove(path.c_str());
}

FileSystem& file_system() {
  return *in_use();
}

FileSystemInUse::FileSystemInUse(FileSystem& other) : before_(in_use().exchange(&other)) {}

FileSystemInUse::~FileSystemInUse() {
  in_use() = before_;
}

AbandonedWrites::AbandonedWrites() {
  ++abandonments;
}

AbandonedWrites::~AbandonedWrites() {
  --abandonments;
}

bool AbandonedWrites::are_any() {
  return abandonments > 0;
}

}  // namespace trainer::sdk
