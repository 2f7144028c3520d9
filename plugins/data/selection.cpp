#include "selection.h"

#include <sys/stat.h>

#include <format>
#include <set>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "hub/data_set.h"
#include "hub/entry.h"

namespace trainer::data {
namespace {

using FileIdentity = std::pair<dev_t, ino_t>;

/// The same for all links to a file.
FileIdentity identity_of(const DataFile& file) {
  struct stat status{};
  if (::stat(file.path.c_str(), &status) != 0) {
    throw sdk::FileError("read", file.path, sdk::last_system_error());
  }
  return {status.st_dev, status.st_ino};
}

/// Returns those for which `goes` holds, asking once for each in turn.
template <class Predicate>
std::vector<DataFile> take_out(std::vector<DataFile>& files, const Predicate& goes) {
  std::vector<DataFile> taken;
  for (DataFile& file : std::exchange(files, {})) {
    (goes(file) ? taken : files).push_back(std::move(file));
  }
  return taken;
}

template <class T>
void add_all(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

void add_by_split(const std::vector<DataFile>& files, const std::filesystem::path& root, Use use,
                  const std::string& entry, SelectedFiles& selected) {
  const std::vector<Split> splits = splits_of(paths_of(files), root);
  const std::set<Split> read = splits_to_read({splits.begin(), splits.end()}, use, entry);
  for (size_t index = 0; index < files.size(); ++index) {
    const Split split = splits[index];
    if (read.contains(split)) {
      selected.files.push_back(files[index]);
    } else if (split == Split::validation) {
      selected.validation.push_back(files[index]);
    } else {
      selected.left_out.push_back({files[index].path, split == Split::test
                                                          ? "the test split"
                                                          : "not in a validation split"});
    }
  }
}

void add_from_hub(const std::string& entry, const Selection& selection, SelectedFiles& selected) {
  const HubFiles fetched = fetch_data_set(entry, selection);
  add_all(selected.left_out, fetched.left_out);
  selected.are_named = selected.are_named && fetched.is_named;
  for (const auto& [paths, all] : {std::pair(&fetched.files, &selected.files),
                                   std::pair(&fetched.validation, &selected.validation)}) {
    std::vector<DataFile> files;
    for (const std::filesystem::path& file : *paths) {
      files.push_back(recognise(file, selection.format, selection.encoding, selection.detection));
    }
    add_all(selected.left_out, remove_companions(files, selection.detection));
    add_all(*all, files);
  }
}

}  // namespace

std::set<Split> splits_to_read(const std::set<Split>& present, Use use, const std::string& entry) {
  using enum Split;
  if (present.size() == 1) {
    return present;  // The entry itself has chosen.
  }
  if (use == Use::training) {
    if (!present.contains(train) && !present.contains(none)) {
      throw Refusal(std::format(
          "{} has only a validation and a test split; name the files to train on, or set "
          "data.as_listed=true",
          entry));
    }
    return {none, train};
  }
  const Split held_out = present.contains(validation) ? validation : test;
  return present.contains(train) && present.contains(held_out) ? std::set{held_out}
                                                               : std::set{none, held_out};
}

SelectedFiles select_files(const Selection& selection) {
  const bool by_content = selection.detection == Detection::content;
  SelectedFiles selected;
  for (const std::string& entry : selection.entries) {
    if (is_on_hub(entry)) {
      add_from_hub(entry, selection, selected);
      continue;
    }
    Listing listing = list_files(entry);
    add_all(selected.left_out, listing.left_out);
    selected.are_named = selected.are_named && listing.is_named;
    if (listing.files.size() == 1 && listing.files[0].extension() == ".idx" &&
        (by_content || selection.entries.size() == 1)) {
      listing.files[0].replace_extension(".bin");
    }
    std::vector<DataFile> files;
    files.reserve(listing.files.size());
    for (const std::filesystem::path& file : listing.files) {
      files.push_back(recognise(file, selection.format, selection.encoding, selection.detection));
    }
    // This is done for each entry, so that no whole entry and no file that was named is left out.
    if (by_content) {
      add_all(selected.left_out, remove_companions(files, selection.detection));
    }
    if (selection.as_listed || listing.is_named) {
      add_all(selected.files, files);
    } else {
      add_by_split(files, listing.root, selection.use, entry, selected);
    }
  }
  std::set<FileIdentity> seen;
  const auto is_repeat = [&](const DataFile& file) {
    return !selection.as_listed && !seen.insert(identity_of(file)).second;
  };
  for (const DataFile& repeat : take_out(selected.files, is_repeat)) {
    selected.left_out.push_back({repeat.path, "read once already"});
  }
  take_out(selected.validation, is_repeat);
  if (!by_content) {
    add_all(selected.left_out, remove_companions(selected.files, selection.detection));
    add_all(selected.left_out, remove_companions(selected.validation, selection.detection));
  }
  // Another entry may have named it.
  const std::vector<std::filesystem::path> paths = paths_of(selected.files);
  std::erase_if(selected.left_out, [read = std::set(paths.begin(), paths.end())](
                                       const LeftOut& one) { return read.contains(one.path); });
  return selected;
}

std::vector<DataFile> remove_shared(std::vector<DataFile>& files,
                                    const std::vector<DataFile>& others) {
  if (files.empty() || others.empty()) {
    return {};
  }
  std::set<FileIdentity> identities;
  for (const DataFile& other : others) {
    identities.insert(identity_of(other));
  }
  return take_out(files,
                  [&](const DataFile& file) { return identities.contains(identity_of(file)); });
}

}  // namespace trainer::data
