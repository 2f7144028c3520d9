#include "index_file.h"

#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <format>
#include <set>
#include <string>
#include <thread>

#include <yaml-cpp/yaml.h>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>

#include "seal.h"

namespace trainer::mdl {
namespace {

namespace fs = std::filesystem;
using Entries = std::vector<std::string>;

constexpr size_t largest_index = size_t{16} << 20U;

/// The lock of Python's `filelock`, held until the file is closed.
sdk::File lock_beside(const fs::path& index) {
  constexpr int most_tries = 100;
  sdk::File file = sdk::File::open_to_append(fs::path(index) += ".lock");
  for (int tries = 1; ::flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    if (tries == most_tries) {
      throw Error(std::format("another process holds {}", file.path().string()));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return file;
}

Entries read_entries(const std::string& bytes, const fs::path& index) {
  try {
    const YAML::Node list = YAML::Load(sdk::normalize_text(bytes, index.string()).value_or(bytes));
    return list.IsNull() ? Entries() : list.as<Entries>();
  } catch (const YAML::Exception& error) {
    throw Error(std::format("{} is no list of paths ({}); repair or delete it", index.string(),
                            error.what()));
  }
}

std::string to_yaml(const Entries& entries) {
  YAML::Emitter yaml;
  yaml << YAML::BeginSeq;
  for (const std::string& entry : entries) {
    yaml << YAML::DoubleQuoted << entry;
  }
  yaml << YAML::EndSeq;
  return std::string(yaml.c_str()) + '\n';
}

}  // namespace

void update_index(const fs::path& folder, const std::vector<fs::path>& checkpoints,
                  bool may_create) {
  const fs::path index = folder / "checkpoints_index.yaml";
  if ((checkpoints.empty() || !may_create) && !sdk::is_present(index)) {
    return;
  }
  const sdk::File lock = lock_beside(index);
  const bool is_new = !sdk::is_present(index);
  const std::string bytes = is_new ? "" : sdk::read_file(index, largest_index);
  // A save adds one line, which need not wait for a list of thousands to be parsed.
  if (checkpoints.size() > 1 && bytes.ends_with(to_yaml({absolute(checkpoints.end()[-2])})) &&
      Seal::ends(sdk::File::open(checkpoints.back()))) {
    if (const std::string line = to_yaml({absolute(checkpoints.back())});
        bytes.find(line) == std::string::npos) {
      sdk::write_file_atomically(index, bytes + line);
      return;
    }
  }
  const Entries before = read_entries(bytes, index);
  Entries entries = before;
  // Any other path may be from another working directory, or another host.
  std::erase_if(entries, [&](const fs::path& entry) {
    return entry == absolute(folder) / entry.filename() && !sdk::is_present(entry);
  });
  const std::set<std::string> listed(entries.begin(), entries.end());
  for (const fs::path& checkpoint : checkpoints) {
    const std::string entry = absolute(checkpoint);
    // A new index also lists the foreign checkpoints, which Model Zoo found while there was none.
    if (!listed.contains(entry) && (is_new || Seal::ends(sdk::File::open(checkpoint)))) {
      entries.push_back(entry);
    }
  }
  if (entries != before) {
    sdk::write_file_atomically(index, to_yaml(entries));
  }
}

}  // namespace trainer::mdl
