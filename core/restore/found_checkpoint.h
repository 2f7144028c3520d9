// An opened checkpoint that the user named. Any program may have written it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include <trainer/api/checkpoint_reader.h>

#include "config/settings.h"

namespace trainer {

class FoundCheckpoint {
 public:
  /// `stated` is as for CheckpointReader::translated.
  FoundCheckpoint(std::unique_ptr<CheckpointReader> reader, std::filesystem::path path,
                  OptionValues stated);

  const std::filesystem::path& path() const { return path_; }
  /// Returns the checkpoint under the names that it is stored with.
  CheckpointReader& stored() const { return *stored_; }
  /// Like `stored`, but throws a Refusal if the checkpoint is only one host's part.
  CheckpointReader& whole() const;
  /// Like `whole`, but unpacked, and under our names if the stored ones are of a known layout.
  CheckpointReader& ours();

  /// Notes the run through which the checkpoint was found.
  void set_run(std::filesystem::path run) { run_ = std::move(run); }
  const std::filesystem::path& run() const { return run_; }

  /// Returns what the checkpoint records of the configuration that it was trained with.
  Settings settings();
  /// "nf4" or "int8" if all the weights that LoRA would freeze are held in that, and else "".
  std::string packing_of_base();
  int64_t step() const { return stored_->facts().step.value_or(0); }
  /// Returns "" if the checkpoint has no such string.
  std::string text_at(const StatePath& path) const;
  /// Returns a text that is the same on all hosts that see the same checkpoint.
  std::string identify() const;

 private:
  std::unique_ptr<CheckpointReader> stored_;
  std::unique_ptr<CheckpointReader> translated_;
  std::filesystem::path path_;
  std::filesystem::path run_;
  OptionValues stated_;
};

}  // namespace trainer
