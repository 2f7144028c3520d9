#include "cli/destination.h"

#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/storage/bucket_lease.h>
#include <trainer/sdk/storage/download_cache.h>
#include <trainer/sdk/storage/transfer.h>

#include "cli/command_line.h"

namespace trainer {

Destination::Destination(const std::string& operand, bool is_export) try : is_export_(is_export) {
  if (!sdk::is_bucket_url(operand)) {
    local_path_ = destination_of(operand);
    return;
  }
  url_.emplace(operand);
  if (url_->key().empty()) {
    throw Refusal(operand + " is a whole bucket; name a place in it");
  }
  if (const bool is_taken = !url_->objects().empty(); is_taken && is_export) {
    throw Refusal(std::format("{} exists already; remove it, or choose another name", operand));
  }
  // The name is the same at each attempt, so that what a kill has left is cleared.
  const std::filesystem::path folder =
      sdk::user_cache_folder() / "uploads" / sdk::Hasher().update(url_->text()).hex_digest();
  sdk::remove_tree(folder);
  sdk::create_private_folder(folder);
  local_path_ = folder / url_->name();
} catch (const sdk::FileError& error) {
  throw Refusal(error.what());
}

Destination::~Destination() {
  if (url_) {
    sdk::remove_if_possible(local_path_.parent_path());
  }
}

std::string Destination::deliver(const std::filesystem::path& written,
                                 const Checkpointer& format) const {
  if (!url_) {
    return written;
  }
  const sdk::BucketUrl url = written == local_path_ ? *url_ : *url_ / written.filename().native();
  if (is_export_) {
    try {
      sdk::upload(written, url);
    } catch (const Error&) {
      sdk::remove_objects(url);
      throw;
    }
    return url.text();
  }
  const sdk::BucketLease lease(url.parent());
  sdk::remove_unfinished_in(url.parent());
  if (!url.objects().empty()) {
    throw Refusal(std::format("{} exists already; remove it, or choose another name", url.text()));
  }
  const auto reader = format.open(written);
  sdk::upload_checkpoint(written, url, reader ? reader->scalars() : StateScalars());
  return url.text();
}

}  // namespace trainer
