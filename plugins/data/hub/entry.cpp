#include "hub/entry.h"

#include <algorithm>
#include <format>
#include <map>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/hub/environment.h>
#include <trainer/hub/server.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::data {
namespace {

/// People update their data sets, so a new run asks the Hub even if the cache has a copy.
hub::Snapshot newest_or_cached(const hub::Name& name) {
  try {
    return hub::Snapshot::newest(name);
  } catch (const hub::Unreachable& error) {
    std::optional<hub::Snapshot> cached = hub::Snapshot::cached(name);
    if (!cached) {
      throw;
    }
    log::debug(error.what());
    if (hub::offline_variable().empty()) {
      log::warning(std::format("the Hub does not answer, so {} is taken from the Hub cache, at {}",
                               name.describe(), cached->commit()));
    }
    return *std::move(cached);
  }
}

}  // namespace

void HubEntry::declare_options(Options& options) {
  // The fingerprint guards a resume against any change of it that matters.
  options
      .declare("commits", OptionType::string,
               "The commits of data sets on the Hub, as \"OWNER/NAME@REVISION=COMMIT\"")
      .list()
      .by_default_from("the newest when the run begins")
      .on_resume(OnResume::harmless);
}

HubEntry::HubEntry(const std::string& text) {
  std::vector<std::string> parts =
      sdk::split(text.substr(std::string_view(hub_prefix).size()), '/');
  std::erase(parts, "");
  // The Hub's own branches have slashes, as in refs/convert/parquet and refs/pr/7.
  const bool is_special = parts.size() >= 4 && parts[1].ends_with("@refs");
  const auto rest = parts.begin() + std::min<ptrdiff_t>(is_special ? 4 : 2, std::ssize(parts));
  std::string repository = sdk::join({parts.begin(), rest}, "/");
  for (size_t at = 0; (at = sdk::lower_case(repository).find("%2f")) != std::string::npos;) {
    repository.replace(at, 3, "/");
  }
  const auto parsed = hub::Name::parse(hub::RepositoryType::dataset, repository);
  path = sdk::join({rest, parts.end()}, "/");
  if (!parsed || !parsed->has_owner() || (!path.empty() && !hub::stays_inside(path))) {
    throw Refusal(
        std::format("{} is not of the form {}OWNER/NAME[@REVISION][/PATH]", text, hub_prefix));
  }
  name = *parsed;
}

hub::Snapshot HubEntry::pin(Options& options) const {
  const std::string key = std::format("{}@{}=", name.id, name.revision);
  // An elastic run that regroups makes its options anew.
  static std::map<std::string, std::string> commits_of_process;
  const std::vector<std::string> commits = options.strings("commits");
  for (const std::string& line : commits) {
    const std::string commit = line.substr(line.find('=') + 1);
    if (line.find('@') > line.find('=') || !hub::is_commit(commit)) {
      options.refuse("commits", "write each as OWNER/NAME@REVISION=COMMIT, with all 40 digits");
    }
    if (line.starts_with(key)) {
      return {name, commit};
    }
  }
  const auto known = commits_of_process.find(key);
  hub::Snapshot snapshot = known != commits_of_process.end() ? hub::Snapshot(name, known->second)
                                                             : newest_or_cached(name);
  commits_of_process[key] = snapshot.commit();
  // It is set and not derived, so that a resume keeps it.
  Value::List more(commits.begin(), commits.end());
  more.emplace_back(key + snapshot.commit());
  options.set("commits", more, "the Hub");
  return snapshot;
}

}  // namespace trainer::data
