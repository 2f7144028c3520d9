// Where `ckpt convert` puts its result: on the disk, or by way of the disk in a bucket.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/storage/bucket_url.h>

namespace trainer {

class Destination {
 public:
  /// An export takes the name itself, so it throws a Refusal if a bucket has something there.
  Destination(const std::string& operand, bool is_export);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  std::string name() const { return url_ ? url_->text() : local_path_.string(); }
  const std::filesystem::path& local_path() const { return local_path_; }
  /// Takes what `format` has written at or in `local_path`, and returns its final path or URL.
  std::string deliver(const std::filesystem::path& written, const Checkpointer& format) const;

 private:
  bool is_export_;
  std::optional<sdk::BucketUrl> url_;
  std::filesystem::path local_path_;
};

}  // namespace trainer
