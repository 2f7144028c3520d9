// The files of all sources, with those that are evaluated on kept out of training.
#pragma once

#include <filesystem>
#include <map>

#include "selection.h"
#include "sources.h"

namespace trainer::data {

/// Lists them when they are first asked for, since evaluation may need no training file.
class SourceFiles {
 public:
  SourceFiles(const Sources& sources, std::filesystem::path demo_folder)
      : sources_(&sources), demo_folder_(std::move(demo_folder)) {}

  /// One of `sources`. Throws a Refusal that names the option at fault.
  const SelectedFiles& of(const Source& source);

 private:
  SelectedFiles& list(const Source& source);
  void list_training();
  void hold_out(const Source& evaluated, const Source& trained);

  const Sources* sources_;
  std::filesystem::path demo_folder_;
  std::map<const Source*, SelectedFiles> listed_;
};

}  // namespace trainer::data
