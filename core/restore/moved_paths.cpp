#include "restore/moved_paths.h"

#include <fnmatch.h>

#include <algorithm>

#include <trainer/sdk/io/file.h>

namespace trainer {
namespace {

namespace fs = std::filesystem;

/// `rest` is a path, a glob or RUN@STEP below the roots.
bool has_moved(const std::string& rest, const fs::path& old_root, const fs::path& new_root) {
  if (sdk::is_present(new_root / rest)) {
    return true;
  }
  const size_t pattern = rest.find_first_of("*?[");
  if (pattern == std::string::npos) {
    return sdk::is_present(new_root / rest.substr(0, rest.rfind('@')));
  }
  // A glob's first wildcard must match in the new place. A glob such as */*.txt matches almost
  // anywhere, so it moves only if its old place is gone.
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
