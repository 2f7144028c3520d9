#include "source_files.h"

#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

namespace trainer::data {

const SelectedFiles& SourceFiles::of(const Source& source) {
  if (source.selection.use == Use::training && !listed_.contains(&source)) {
    list_training();
  }
  return list(source);
}

SelectedFiles& SourceFiles::list(const Source& source) {
  if (!listed_.contains(&source)) {
    Selection selection = source.selection;
    if (selection.entries.empty()) {
      selection.entries = {demo_folder_.string()};
      selection.encoding = "utf-8";
      selection.as_listed = true;
    }
    listed_.emplace(&source, source.blaming([&] { return select_files(selection); }));
  }
  return listed_.at(&source);
}

void SourceFiles::list_training() {
  for (const Source& trained : sources_->training) {
    list(trained);
    for (const Source& evaluated : sources_->evaluation) {
      if (!trained.selection.as_listed) {
        hold_out(evaluated, trained);
      }
    }
  }
  for (const Source& trained : sources_->training) {
    SelectedFiles& selected = list(trained);
    for (const Source& other : sources_->training) {
      remove_shared(selected.validation, list(other).files);
    }
    for (const DataFile& file : selected.validation) {
      selected.left_out.push_back({file.path, "the validation split"});
    }
  }
}

void SourceFiles::hold_out(const Source& evaluated, const Source& trained) {
  SelectedFiles& selected = list(trained);
  const std::vector<DataFile>& held_out = list(evaluated).files;
  if (trained.subset && evaluated.subset && !trained.subset->overlaps(*evaluated.subset) &&
      paths_of(held_out) == paths_of(selected.files)) {
    return;
  }
  std::vector<DataFile> shared = remove_shared(selected.files, held_out);
  if (!selected.files.empty()) {
    for (const DataFile& file : shared) {
      selected.left_out.push_back({file.path, "named by " + evaluated.option});
    }
    return;
  }
  if (!selected.are_named || !list(evaluated).are_named) {
    throw Refusal(
        std::format("{0}: all of its files are those of {1}, so none is left to train on; remove "
                    "{1} to use their end as the validation set, or set data.as_listed=true to "
                    "evaluate on what is trained on",
                    trained.option, evaluated.option));
  }
  // A user who names one file for both, and nothing else, wants to know how well it was learned.
  selected.files = std::move(shared);
  log::warning(std::format("{} names the files of {}, so its loss is one on training data",
                           evaluated.option, trained.option));
}

}  // namespace trainer::data
