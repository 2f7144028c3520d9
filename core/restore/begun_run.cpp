#include "restore/begun_run.h"

#include <fnmatch.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "config/core_options.h"
#include "restore/checkpoint_finder.h"
#include "state/run_folder.h"
#include "state/run_log.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

fs::path run_dir_of(const Settings& stated, const fs::path& file, Catalog& catalog) {
  if (const auto run = read_core_options("run", stated, {"dir"}); run->has("dir")) {
    return run->string("dir");
  }
  if (!file.empty()) {
    return default_run_dir(file.stem().string());
  }
  Configuration configuration(stated, catalog);
  resolve_run_dir(configuration, file);
  return configuration.core("run").string("dir");
}

/// Whatever is wrong with the checkpoints, the resume says better.
struct SavedSoFar {
  SavedSoFar(const Settings& settings, const fs::path& run_dir, Catalog& catalog) {
    try {
      section = read_section("checkpoint", settings, catalog);
      if (const ChosenComponent chosen = section->component(); chosen.factory != nullptr) {
        checkpointer = chosen.create<Checkpointer>();
        stored = checkpointer->list(run_dir, read_identity(run_dir).id);
      }
    } catch (const Error& error) {
      log::debug(error.what());
    }
  }

  Settings newest_record() const {
    try {
      if (auto reader = stored.empty() ? nullptr : checkpointer->open(stored.back().path)) {
        const fs::path& path = stored.back().path;
        return parse_settings(
            FoundCheckpoint(std::move(reader), path, {}).text_at({"run", "config"}),
            "the configuration in " + path.string(), path);
      }
    } catch (const Error& error) {
      log::debug(error.what());
    }
    return {};
  }

  std::unique_ptr<Section> section;
  std::unique_ptr<Checkpointer> checkpointer;
  std::vector<StoredCheckpoint> stored;
};

/// `rest` is a path, a glob or RUN@STEP below the roots.
bool has_moved(const std::string& rest, const fs::path& old_root, const fs::path& new_root) {
  if (sdk::is_present(new_root / rest)) {
    return true;
  }
  const size_t pattern = rest.find_first_of("*?[");
  if (pattern == std::string::npos) {
    return sdk::is_present(new_root / rest.substr(0, rest.rfind('@')));
  }
  // Its first wildcard must match there. One such as */*.txt matches almost anywhere, so it moves
  // only if its old place is gone.
  const fs::path start = rest.substr(0, rest.find('/', pattern));
  const std::vector<fs::path> entries = sdk::list_folder(new_root / start.parent_path());
  const bool matches = std::ranges::any_of(entries, [&](const fs::path& entry) {
    return fnmatch(start.filename().c_str(), entry.filename().c_str(), FNM_PERIOD) == 0;
  });
  return matches && (start == rest || !sdk::is_present(old_root / start.parent_path()) ||
                     start.has_parent_path());
}

Value with_new_root(const Value& value, const std::string& old_root, const fs::path& new_root) {
  if (value.holds<Value::List>()) {
    Value::List items = value.list();
    for (Value& item : items) {
      item = with_new_root(item, old_root, new_root);
    }
    return items;
  }
  if (!value.holds<std::string>() || !value.string().starts_with(old_root)) {
    return value;
  }
  const std::string rest = value.string().substr(old_root.size());
  return has_moved(rest, old_root, new_root) ? Value((new_root / rest).string()) : value;
}

}  // namespace

BegunRun::BegunRun(const Settings& stated, const fs::path& file, Catalog& catalog) {
  const fs::path folder = run_dir_of(stated, file, catalog);
  std::error_code ignored;
  if (exists(RunFolder::identity_file(folder), ignored)) {
    dir = folder;
    if (exists(RunFolder::config_file(folder), ignored)) {
      recorded = with_moved_paths(read_settings(RunFolder::config_file(folder)), folder);
    }
  }
  if (const auto run = read_core_options("run", stated, {"resume"});
      run->is("resume", "never") &&
      read_identity(folder).resume != run->value("resume").to_toml()) {
    return;
  }
  if (recorded.empty()) {
    // The checkpoints may be all that is left, or all that this host sees.
    recorded = with_moved_paths(SavedSoFar(stated, folder, catalog).newest_record(), folder);
    resumes = !recorded.empty();
  } else {
    resumes =
        !SavedSoFar(recorded, folder, catalog).stored.empty() || last_commit_in(folder).has_value();
  }
}

Settings with_moved_paths(Settings recorded, const fs::path& run_dir) {
  const Value before = value_in(recorded, "run.dir");
  if (!before.holds<std::string>()) {
    return recorded;
  }
  // What the two paths have in common at their ends has moved as one.
  fs::path old_root = before.string();
  fs::path new_root = sdk::absolute_path(run_dir);
  while (old_root.has_relative_path() && old_root.filename() == new_root.filename()) {
    old_root = old_root.parent_path();
    new_root = new_root.parent_path();
  }
  for (Setting& setting : recorded) {
    if (old_root != new_root && setting.key != "run.dir") {
      setting.value = with_new_root(setting.value, (old_root / "").string(), new_root);
    }
  }
  return recorded;
}

}  // namespace trainer
