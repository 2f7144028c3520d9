#include <trainer/sdk/checkpoint/backup_desk.h>

#include <algorithm>
#include <format>
#include <sstream>
#include <thread>

#include <trainer/sdk/checkpoint/host_part.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view failure_mark = "failed: ";
constexpr size_t longest_result = 1U << 16U;

void copy_durably(const fs::path& original, const fs::path& copy) {
  if (is_directory(original)) {
    create_folders(copy, Synced::later);
    for (const fs::path& below : list_folder(original)) {
      copy_durably(below, copy / below.filename());
    }
    return;
  }
  const MappedFile bytes(original);
  StreamedFile file(copy, Caching::keep);
  file.append(bytes.bytes());
  file.sync();
}

void with_retries(const std::function<void()>& action) {
  constexpr int tries = 3;
  for (int attempt = 1;; ++attempt) {
    try {
      action();
      return;
    } catch (const FileError&) {
      if (attempt == tries) {
        throw;
      }
      std::this_thread::sleep_for(attempt * std::chrono::milliseconds(200));
    }
  }
}

std::unique_ptr<CheckpointReader> open_part(const fs::path& path, const CheckpointFormat& format) {
  auto reader = format.open(path);
  if (!reader) {
    throw Error(path.string() + " is gone");
  }
  return reader;
}

}  // namespace

void link_tree(const fs::path& original, const fs::path& copy) {
  const fs::path hidden = copy.parent_path() / ".linking";
  remove_tree(hidden);
  fs::create_directory(copy.parent_path());
  fs::copy(original, hidden, fs::copy_options::recursive | fs::copy_options::create_hard_links);
  remove_tree(copy);
  fs::rename(hidden, copy);
}

fs::path BackupDesk::path_of(const BackupOrder& order) const {
  return folder_ / std::format("{} {} {} {}", order.step, order.ticket, order.host, order.hosts);
}

fs::path BackupDesk::result_of(const BackupOrder& order) const {
  return folder_ / std::format("result {}", order.ticket);
}

fs::path BackupDesk::staging_of(const BackupOrder& order) const {
  return persistent_ / ".backup" / std::format("{}-{}", order.step, order.ticket);
}

std::vector<BackupOrder> BackupDesk::orders() const {
  std::vector<BackupOrder> found;
  for (const fs::path& path : list_folder(folder_)) {
    BackupOrder order;
    std::istringstream(path.filename()) >> order.step >> order.ticket >> order.host >> order.hosts;
    if (path_of(order) == path) {
      found.push_back(order);
    }
  }
  std::ranges::sort(found, {}, &BackupOrder::step);
  return found;
}

void BackupDesk::place(const BackupOrder& order, const fs::path& checkpoint) const {
  const fs::path hidden = folder_ / ".placing";
  remove_tree(hidden);
  fs::create_directory(folder_);
  link_tree(checkpoint, hidden / checkpoint.filename());
  fs::rename(hidden, path_of(order));
}

std::optional<Commit> BackupDesk::take_result(const BackupOrder& order) const {
  // The result is written before the order is removed.
  if (is_present(path_of(order))) {
    return std::nullopt;
  }
  const std::string result = read_file(result_of(order), longest_result);
  remove_if_possible(result_of(order));
  if (result.starts_with(failure_mark)) {
    throw Error(result.substr(failure_mark.size()));
  }
  return Commit{.bytes = std::stoull(result)};
}

void BackupDesk::withdraw_after(std::optional<int64_t> step) const {
  for (const BackupOrder& order : orders()) {
    if (!step || order.step > *step) {
      remove_if_possible(path_of(order));
    }
  }
}

bool BackupDesk::serve(const CheckpointFormat& format) const {
  const std::vector<BackupOrder> waiting = orders();
  for (const BackupOrder& order : waiting) {
    if (order.host > 0) {
      hand_in(order, format);
      return true;
    }
    // A host that was lost hands in nothing, and the run then orders another backup.
    const bool is_complete = has_all_parts(order);
    const bool is_superseded =
        !is_complete && std::ranges::any_of(waiting, [&](const BackupOrder& other) {
          return other.step > order.step;
        });
    if (is_complete || is_superseded) {
      conclude(order, format, is_superseded);
      return true;
    }
  }
  return false;
}

void BackupDesk::hand_in(const BackupOrder& order, const CheckpointFormat& format) const {
  const fs::path part = staging_of(order) / std::to_string(order.host);
  const fs::path unfinished = fs::path(part) += ".unfinished";
  const std::string name = format.name_for(order.step);
  try {
    with_retries([&] {
      remove_tree(unfinished);
      create_folders(unfinished, Synced::later);
      copy_durably(path_of(order) / name, unfinished / name);
      rename_durably(unfinished, part);
    });
  } catch (const Error& error) {
    remove_if_possible(path_of(order));
    remove_if_possible(unfinished);
    write_file_atomically(part, error.what());  // A file in place of a folder says that it failed.
    throw;
  }
  remove_tree(path_of(order));
}

bool BackupDesk::has_all_parts(const BackupOrder& order) const {
  for (int host = 1; host < order.hosts; ++host) {
    if (!is_present(staging_of(order) / std::to_string(host))) {
      return false;
    }
  }
  return true;
}

size_t BackupDesk::commit(const BackupOrder& order, const CheckpointFormat& format) const {
  const std::string name = format.name_for(order.step);
  std::vector<std::unique_ptr<CheckpointReader>> parts;
  parts.push_back(open_part(path_of(order) / name, format));
  for (int host = 1; host < order.hosts; ++host) {
    const fs::path part = staging_of(order) / std::to_string(host);
    if (!is_directory(part)) {
      throw Error("on another host: " + read_file(part, longest_result));
    }
    parts.push_back(open_part(part / name, format));
  }
  const Value run_id = parts.front()->scalars().at({"run", "id"});
  if (const auto there = format.open(persistent_ / name)) {
    // An order from an earlier generation of workers has already committed this step.
    if (const auto id = there->scalars().find({"run", "id"});
        id != there->scalars().end() && id->second == run_id) {
      return size_of_tree(persistent_ / name);
    }
  }
  const std::unique_ptr<CheckpointReader> whole = unite_parts(std::move(parts), Parts::all);
  const fs::path unfinished = staging_of(order) / name += format.unfinished_suffix();
  size_t bytes = 0;
  with_retries([&] {
    remove_tree(unfinished);
    create_folders(staging_of(order), Synced::later);
    format.copy(*whole, unfinished);
    if (!is_present(path_of(order))) {
      throw Error("the run has rolled back past it");
    }
    bytes = publish(unfinished, persistent_ / name);
  });
  return bytes;
}

void BackupDesk::conclude(const BackupOrder& order, const CheckpointFormat& format,
                          bool is_superseded) const {
  std::string result;
  try {
    result = is_superseded ? std::string(failure_mark) + "a host did not hand in its part"
                           : std::to_string(commit(order, format));
  } catch (const std::exception& error) {
    result = std::string(failure_mark) + error.what();
  }
  const fs::path stagings = staging_of(order).parent_path();
  for (const fs::path& staging : list_folder(stagings)) {
    int64_t step = 0;
    std::istringstream(staging.filename()) >> step;
    if (step < order.step || staging == staging_of(order)) {
      remove_if_possible(staging);
    }
  }
  std::error_code is_in_use;
  fs::remove(stagings, is_in_use);
  if (!is_present(path_of(order))) {
    return;
  }
  try {
    write_file(result_of(order), result);
  } catch (const FileError&) {
    remove_if_possible(path_of(order));
    throw;
  }
  remove_tree(path_of(order));
}

}  // namespace trainer::sdk
