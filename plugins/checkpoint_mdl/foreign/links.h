// Finds the tensors that a checkpoint stores in other files.
#pragma once

#include <filesystem>
#include <string>

#include "foreign/tree_builder.h"

namespace trainer::mdl::foreign {

class Links {
 public:
  Links(std::filesystem::path checkpoint, bool may_follow)
      : checkpoint_(std::move(checkpoint)), may_follow_(may_follow) {}

  /// The file that a link names: as it says, or else beside the checkpoint. Throws a Refusal if it
  /// may not be followed or leads nowhere. `where` is the link's own place.
  std::string resolve(const std::string& named, const std::string& where) const;
  /// The name by which Storage::file refers to that file.
  std::string name_for_storage(const std::string& file) const {
    return file == checkpoint_ ? "" : file;
  }

  Tensor in_safetensors(const std::string& named, const std::string& key,
                        const std::string& where) const;

 private:
  std::filesystem::path checkpoint_;
  bool may_follow_;
};

}  // namespace trainer::mdl::foreign
