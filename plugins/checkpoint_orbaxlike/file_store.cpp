#include "file_store.h"

#include <deque>
#include <utility>

namespace trainer::orbax::file_store {
namespace {

namespace fs = std::filesystem;

class FileReader final : public StoreReader {
 public:
  explicit FileReader(fs::path folder) : folder_(std::move(folder)) {}

  std::optional<Blob> find(const std::string& key) const override {
    // A file that this user may not access must not be taken for a missing chunk of zeros.
    std::error_code ignored;
    const bool is_absent =
        fs::symlink_status(folder_ / key, ignored).type() == fs::file_type::not_found;
    return is_absent ? std::nullopt : std::optional(at(key));
  }

  Blob at(const std::string& key) const override { return Blob::of_file(folder_, key); }

 private:
  fs::path folder_;
};

class FileWriter final : public StoreWriter {
 public:
  FileWriter(fs::path folder, sdk::Team& team) : folder_(std::move(folder)), team_(&team) {}

  void put(std::string key, std::string value) override {
    begin_value(std::move(key));
    append(sdk::bytes_of(value));
  }

  void begin_value(std::string key) override {
    // The disk works on several files while the next is written, and syncs them in one go.
    constexpr size_t most_open_files = 64;
    if (!unsynced_.empty()) {
      unsynced_.back().begin_sync();
    }
    sync_down_to(most_open_files - 1);
    const fs::path path = folder_ / key;
    sdk::create_folders(path.parent_path(), sdk::Synced::later);
    unsynced_.push_back(sdk::File::create(path));
  }

  void append(std::span<const std::byte> bytes) override { unsynced_.back().append(bytes); }

  void finish() override {
    sync_down_to(0);
    team_->meet();
  }

 private:
  void sync_down_to(size_t count) {
    for (; unsynced_.size() > count; unsynced_.pop_front()) {
      unsynced_.front().close();
    }
  }

  fs::path folder_;
  sdk::Team* team_;
  std::deque<sdk::File> unsynced_;
};

}  // namespace

std::unique_ptr<StoreReader> open(const fs::path& folder) {
  return std::make_unique<FileReader>(folder);
}

std::unique_ptr<StoreWriter> create(const fs::path& folder, sdk::Team& team) {
  return std::make_unique<FileWriter>(folder, team);
}

}  // namespace trainer::orbax::file_store
