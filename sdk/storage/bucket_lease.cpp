#include <trainer/sdk/storage/bucket_lease.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <format>
#include <mutex>
#include <random>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/lease.h>

namespace trainer::sdk {
namespace {

/// The hosts' clocks may differ, so only a change counts as a sign of life.
bool is_being_renewed(const BucketUrl& lease, const std::string& seen) {
  log::info(std::format("waiting up to {} s to see whether {} still writes to {}",
                        BucketLease::seconds, seen.substr(0, seen.find('\n')),
                        lease.parent().parent().text()));
  for (int look = 0; look < BucketLease::seconds; ++look) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    if (const std::optional<std::string> now = lease.read(); now != seen) {
      return now.has_value();
    }
  }
  return false;
}

void refuse_if_alive(const BucketUrl& lease) {
  const std::optional<std::string> seen = lease.read();
  // This process may have failed to give back a lease that it held earlier.
  if (!seen || seen->starts_with(Lease::signature())) {
    return;
  }
  if (const std::optional<bool> is_alive = Lease::is_alive_here(*seen);
      is_alive ? *is_alive : is_being_renewed(lease, *seen)) {
    throw Refusal(std::format("{} is in use by {}; end that, or choose another folder",
                              lease.parent().parent().text(), seen->substr(0, seen->find('\n'))));
  }
}

}  // namespace

BucketLease::BucketLease(const BucketUrl& folder) : leases_(folder / ".lease") {
  const std::vector<std::string> earlier = leases_.names();
  uint32_t latest = 0;
  for (const std::string& name : earlier) {
    refuse_if_alive(leases_ / name);
    uint32_t generation = 0;
    std::from_chars(name.data(), name.data() + name.size(), generation);
    latest = std::max(latest, generation);
  }
  std::random_device entropy;
  name_ = std::format("{:010}-{:08x}{:08x}", uint64_t{latest} + 1, entropy(), entropy());
  (leases_ / name_).write(Lease::signature());
  for (const std::string& name : leases_.names()) {
    if (name != name_ && std::ranges::count(earlier, name) == 0) {
      (leases_ / name_).remove();
      throw Refusal(folder.text() + " is being taken by another process; choose another folder");
    }
  }
  for (const std::string& name : earlier) {
    (leases_ / name).remove();
  }
  renewer_ = std::jthread([this](const std::stop_token& stop) { keep_renewing(stop); });
}

BucketLease::~BucketLease() {
  renewer_ = {};
  try {
    (leases_ / name_).remove();
  } catch (const Error& error) {
    log::debug(error.what());  // It expires by itself.
  }
}

// A holder that was given up for dead may have written its object once more, under its lower name.
bool BucketLease::is_held() const {
  const std::vector<std::string> names = leases_.names();
  return !names.empty() && std::ranges::max(names) == name_;
}

void BucketLease::keep_renewing(const std::stop_token& stop) const {
  constexpr std::chrono::seconds period{seconds / 5};
  std::mutex mutex;
  std::condition_variable_any never_notified;
  std::unique_lock lock(mutex);
  for (int64_t count = 1;
       !never_notified.wait_for(lock, stop, period, [&] { return stop.stop_requested(); });
       ++count) {
    try {
      if (!is_held()) {
        (leases_ / name_).remove();
        return;
      }
      (leases_ / name_).write(Lease::signature() + std::to_string(count));
    } catch (const Error& error) {
      log::debug(error.what());
    }
  }
}

}  // namespace trainer::sdk
