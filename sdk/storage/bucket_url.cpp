#include <trainer/sdk/storage/bucket_url.h>

#include <algorithm>
#include <format>
#include <map>
#include <mutex>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/system/modules.h>

namespace trainer::sdk {
namespace {

constexpr size_t scheme_size = std::string_view("s3://").size();

}  // namespace

BucketUrl::BucketUrl(std::string_view text) : root_(text.substr(0, text.find('/', scheme_size))) {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  const size_t query = text.find('?');
  if (root_.size() == scheme_size ||
      root_.find_first_not_of(letters, scheme_size) != std::string::npos ||
      (query != std::string::npos && text.find('=', query) != std::string::npos)) {
    throw Refusal(std::format(
        "a URL must have the form {}BUCKET/PATH, with no key, password or query in it; credentials "
        "come from the environment",
        text.substr(0, scheme_size)));
  }
  const size_t first = std::min(text.size(), root_.size() + 1);
  const size_t end = std::max(first, text.find_last_not_of('/') + 1);
  key_ = with_key(std::string(text.substr(first, end - first))).key_;
}

std::string BucketUrl::text() const {
  return key_.empty() ? root_ : root_ + '/' + key_;
}

BucketUrl BucketUrl::parent() const {
  const size_t slash = key_.rfind('/');
  return with_key(slash == std::string::npos ? "" : key_.substr(0, slash));
}

BucketUrl BucketUrl::operator/(std::string_view below) const {
  return with_key(std::format("{}{}{}", key_, key_.empty() ? "" : "/", below));
}

bool BucketUrl::can_name_a_file(std::string_view key) {
  return std::ranges::none_of(split(key, '/'), [](const std::string& part) {
    return part.empty() || part == "." || part == ".." || part.find('\0') != std::string::npos;
  });
}

BucketUrl BucketUrl::with_key(std::string key) const {
  if (!key.empty() && !can_name_a_file(key)) {
    throw Refusal(std::format(
        "{}/{} has a part that is empty, `.` or `..`, which no file can be named; use another name",
        root_, key));
  }
  BucketUrl other = *this;
  other.key_ = std::move(key);
  return other;
}

const ObjectStore& BucketUrl::store() const {
  static std::mutex mutex;
  // They are never destroyed, since the SDKs' threads may outlive `main`.
  static auto& stores = *new std::map<std::string, std::unique_ptr<ObjectStore>>;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<ObjectStore>& store = stores[root_];
  if (!store) {
    const bool is_s3 = root_.starts_with("s3");
    reinterpret_cast<decltype(&trainer_open_bucket)>(
        find_in_module(is_s3 ? "s3" : "gcs", "trainer_open_bucket",
                       std::format("{} needs {}, which cannot be loaded", root_,
                                   is_s3 ? "the AWS SDK" : "Apache Arrow"),
                       "install or build trainer with it"))(root_.substr(scheme_size), store);
  }
  return *store;
}

std::vector<ObjectInfo> BucketUrl::objects() const {
  if (const std::optional<ObjectInfo> one = key_.empty() ? std::nullopt : store().find(key_)) {
    return {*one};
  }
  std::vector<ObjectInfo> all = store().list(key_);
  // Some tools make an empty object to stand for each folder.
  std::erase_if(all, [](const ObjectInfo& object) { return object.key.ends_with('/'); });
  return all;
}

std::optional<std::string> BucketUrl::read() const {
  constexpr uint64_t largest = uint64_t{64} << 20U;
  constexpr int most_versions = 8;
  for (int attempt = 0; attempt < most_versions; ++attempt) {
    const std::optional<ObjectInfo> object = store().find(key_);
    if (!object) {
      return std::nullopt;
    }
    if (object->size > largest) {
      damaged(text(), "it is too large");
    }
    if (std::string bytes(object->size, '\0'); bytes.empty() || store().read(*object, 0, bytes)) {
      return bytes;
    }
  }
  throw Error(text() + " changes whenever it is read; stop the program that writes it");
}

}  // namespace trainer::sdk
