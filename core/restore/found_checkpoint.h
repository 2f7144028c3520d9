#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include <trainer/api/checkpoint_reader.h>

#include "config/settings.h"

namespace trainer {

/// A checkpoint that the user named, opened. Any program may have written it.
class FoundCheckpoint {
 public:
  /// `stated` is as for CheckpointReader::translated.
  FoundCheckpoint(std::unique_ptr<CheckpointReader> reader, std::filesystem::path path,
                  OptionValues stated);

  const std::filesystem::path& path() const { return path_; }
  /// Under the names that it is stored with.
  CheckpointReader& stored() const { return *stored_; }
  /// The same, but it throws a Refusal if it is only one host's part.
  CheckpointReader& whole() const;
  /// Whole, and under our names if its own are those of a known layout.
  CheckpointReader& ours();

  /// The run that it was found through.
  void set_run(std::filesystem::path run) { run_ = std::move(run); }
  const std::filesystem::path& run() const { return run_; }

  /// What it tells of the configuration that it was trained with.
  Settings settings();
  int64_t step() const { return stored_->facts().step.value_or(0); }
  /// Empty if it has no such string.
  std::string text_at(const StatePath& path) const;
  /// The same text on hosts that see the same checkpoint.
  std::string identify() const;

 private:
  std::unique_ptr<CheckpointReader> stored_;
  std::unique_ptr<CheckpointReader> translated_;
  std::filesystem::path path_;
  std::filesystem::path run_;
  OptionValues stated_;
};

}  // namespace trainer
