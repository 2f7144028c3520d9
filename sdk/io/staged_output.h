// A command's result, which appears whole or not at all.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include <trainer/sdk/io/folder_lock.h>
#include <trainer/sdk/io/interruption.h>

namespace trainer::sdk {

/// A file or a folder that is written in `.NAME.partial` beside its destination, and then renamed.
/// An exception leaves nothing, and neither does Ctrl-C, if the work calls `throw_if_interrupted`
/// now and then, as a ProgressBar does. What a kill leaves, the next one of that name removes.
class StagedOutput {
 public:
  /// `name` is the destination's own unless given. Throws a Refusal if the destination exists, if
  /// its folder cannot be written, or if another process is writing it.
  explicit StagedOutput(std::filesystem::path destination, std::string_view name = {});
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput() { clear(); }

  /// What the caller is to create.
  const std::filesystem::path& path() const { return path_; }

  /// Makes it durable under the destination's name. Replaces nothing.
  void commit();

 private:
  void clear() noexcept;

  Interruptible interruptible_;
  std::filesystem::path destination_;
  std::filesystem::path path_;
  std::optional<FolderLock> lock_;
};

}  // namespace trainer::sdk
