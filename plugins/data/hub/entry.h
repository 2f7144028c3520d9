// An entry of `data.train` or `data.eval` that names a data set on the Hub.
#pragma once

#include <string>
#include <string_view>

#include <trainer/api/options.h>
#include <trainer/hub/snapshot.h>
#include <trainer/sdk/io/url.h>

namespace trainer::data {

using sdk::hub_prefix;

inline bool is_on_hub(std::string_view entry) {
  return entry.starts_with(hub_prefix);
}

/// hf://datasets/OWNER/NAME[@REVISION][/PATH]
struct HubEntry {
  static void declare_options(Options& options);

  /// Throws a Refusal if it is not of that form.
  explicit HubEntry(const std::string& text);

  /// The commit in `data.commits`, or else the Hub's newest, which it adds there.
  hub::Snapshot pin(Options& options) const;

  hub::Name name;
  /// A file, a folder, a glob, a subset, a split, or SUBSET/SPLIT. It may be empty.
  std::string path;
};

}  // namespace trainer::data
