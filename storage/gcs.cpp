// Google Cloud Storage, through Apache Arrow, which holds Google's own client.
#include <chrono>
#include <cstdlib>
#include <format>
#include <utility>

#include <arrow/filesystem/gcsfs.h>
#include <arrow/io/interfaces.h>
#include <arrow/result.h>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/storage/object_store.h>

namespace trainer {
namespace {

arrow::fs::GcsOptions client_options() {
  // Google's own clients take an emulator's address from this variable, and send it no credentials.
  const char* const variable = std::getenv("STORAGE_EMULATOR_HOST");
  const std::string_view emulator = variable != nullptr ? variable : "";
  auto options =
      emulator.empty() ? arrow::fs::GcsOptions::Defaults() : arrow::fs::GcsOptions::Anonymous();
  if (!emulator.empty()) {
    const size_t scheme_end = emulator.find("://");
    const bool has_scheme = scheme_end != std::string_view::npos;
    options.scheme = has_scheme ? emulator.substr(0, scheme_end) : "http";
    options.endpoint_override = emulator.substr(has_scheme ? scheme_end + 3 : 0);
  }
  options.retry_limit_seconds = 25;
  return options;
}

class GcsBucket final : public sdk::ObjectStore {
 public:
  explicit GcsBucket(std::string name)
      : name_(std::move(name)),
        files_(value_of(arrow::fs::GcsFileSystem::Make(client_options()), "open", "")) {}

  std::optional<sdk::ObjectInfo> find(const std::string& key) const override {
    const arrow::fs::FileInfo info = value_of(files_->GetFileInfo(path_of(key)), "find", key);
    return info.IsFile() ? std::optional(object_of(info)) : std::nullopt;
  }

  std::vector<sdk::ObjectInfo> list(const std::string& folder) const override {
    std::vector<sdk::ObjectInfo> objects;
    for (const arrow::fs::FileInfo& info : listing(folder, true)) {
      if (info.IsFile()) {
        objects.push_back(object_of(info));
      }
    }
    return objects;
  }

  std::vector<std::string> names_in(const std::string& folder) const override {
    std::vector<std::string> names;
    for (const arrow::fs::FileInfo& info : listing(folder, false)) {
      names.push_back(info.base_name());
    }
    return names;
  }

  // An open file keeps to one version, so it is the right one if it is the newest afterwards.
  bool read(const sdk::ObjectInfo& object, uint64_t offset,
            std::span<char> destination) const override {
    const auto file = files_->OpenInputFile(path_of(object.key));
    const arrow::Result<int64_t> count =
        file.ok() ? (*file)->ReadAt(static_cast<int64_t>(offset), std::ssize(destination),
                                    destination.data())
                  : file.status();
    const std::optional<sdk::ObjectInfo> now = find(object.key);
    return now && now->version == object.version &&
           value_of(count, "read", object.key) == std::ssize(destination);
  }

  // Only a stream that has taken all of its bytes can be closed, and that makes the object.
  void write(const std::string& key, std::string_view bytes) const override {
    const auto stream = value_of(files_->OpenOutputStream(path_of(key), {}), "write", key);
    check(stream->Write(bytes), "write", key);
    check(stream->Close(), "write", key);
  }

  void remove(const std::string& key) const override {
    if (const arrow::Status status = files_->DeleteFile(path_of(key)); !status.ok() && find(key)) {
      check(status, "remove", key);
    }
  }

  // An unfinished upload is invisible there, costs nothing, and expires.
  void abort_writes(const std::string& /*key*/) const override {}

 private:
  std::string path_of(const std::string& key) const {
    return key.empty() ? name_ : name_ + '/' + key;
  }

  sdk::ObjectInfo object_of(const arrow::fs::FileInfo& info) const {
    const auto time = info.mtime().time_since_epoch();
    return {info.path().substr(name_.size() + 1), static_cast<uint64_t>(info.size()),
            duration_cast<std::chrono::seconds>(time).count(), std::to_string(time.count())};
  }

  std::vector<arrow::fs::FileInfo> listing(const std::string& folder, bool is_deep) const {
    arrow::fs::FileSelector selector;
    selector.base_dir = path_of(folder);
    selector.allow_not_found = true;
    selector.recursive = is_deep;
    return value_of(files_->GetFileInfo(selector), "list", folder);
  }

  void check(const arrow::Status& status, std::string_view action, const std::string& key) const {
    if (!status.ok()) {
      const std::string& cause = status.message();
      throw sdk::FileError(
          std::format("cannot {} gs://{}: {}; check the bucket's name, the network, and the "
                      "credentials, such as GOOGLE_APPLICATION_CREDENTIALS",
                      action, path_of(key), cause.substr(0, cause.find(" error_info="))),
          {});
    }
  }

  template <class Value>
  Value value_of(arrow::Result<Value> result, std::string_view action,
                 const std::string& key) const {
    check(result.status(), action, key);
    return std::move(result).ValueUnsafe();
  }

  std::string name_;
  std::shared_ptr<arrow::fs::GcsFileSystem> files_;
};

}  // namespace
}  // namespace trainer

void trainer_open_bucket(const std::string& bucket,
                         std::unique_ptr<trainer::sdk::ObjectStore>& store) {
  store = std::make_unique<trainer::GcsBucket>(bucket);
}
