// Keeps a second writer out of a bucket's folder.
//
// Each holder has an object of its own in `.lease`, which it rewrites every few seconds. Whoever
// finds no live one there writes its own and looks again, so of two that come at once, at least one
// sees the other. That needs no conditional write, which not every service has.
#pragma once

#include <string>
#include <thread>

#include <trainer/sdk/storage/bucket_url.h>

namespace trainer::sdk {

class BucketLease {
 public:
  /// A holder on another host counts as dead once its object has lain still for so long.
  static constexpr int seconds = 15;

  /// Throws a Refusal that names the holder, or a FileError.
  explicit BucketLease(const BucketUrl& folder);
  BucketLease(const BucketLease&) = delete;
  BucketLease& operator=(const BucketLease&) = delete;
  ~BucketLease();

  /// Asks the bucket. Once another process has taken over, it stays false.
  bool is_held() const;

 private:
  void keep_renewing(const std::stop_token& stop) const;

  BucketUrl leases_;
  /// It sorts after the names of all earlier holders.
  std::string name_;
  std::jthread renewer_;
};

}  // namespace trainer::sdk
