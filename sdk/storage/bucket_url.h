// Names an object, or a folder of objects, as s3://BUCKET/KEY or gs://BUCKET/KEY.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/sdk/io/url.h>
#include <trainer/sdk/storage/object_store.h>

namespace trainer::sdk {

/// The functions that reach the bucket throw a FileError if they cannot.
class BucketUrl {
 public:
  /// `is_bucket_url(text)` must hold. Throws a Refusal for one that is malformed, and does not
  /// repeat one that may hold a secret.
  explicit BucketUrl(std::string_view text);

  /// Without a slash at its end.
  std::string text() const;
  const std::string& key() const { return key_; }
  std::string name() const { return key_.substr(key_.rfind('/') + 1); }
  BucketUrl parent() const;
  BucketUrl operator/(std::string_view below) const;
  static bool can_name_a_file(std::string_view key);
  /// Another key of the same bucket. Throws a Refusal unless it can name a file.
  BucketUrl with_key(std::string key) const;

  /// The first call loads the cloud's SDK.
  const ObjectStore& store() const;

  /// The object of this name, or else those below it.
  std::vector<ObjectInfo> objects() const;
  std::vector<std::string> names() const { return store().names_in(key_); }
  bool is_object() const { return !key_.empty() && store().find(key_); }
  /// All of a small object; nothing if there is none.
  std::optional<std::string> read() const;
  void write(std::string_view bytes) const { store().write(key_, bytes); }
  /// Removes the object of this name, and nothing below it.
  void remove() const { store().remove(key_); }

 private:
  /// The scheme and the bucket.
  std::string root_;
  std::string key_;
};

}  // namespace trainer::sdk
