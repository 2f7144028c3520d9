#include "world/c10d_store.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <c10/util/Logging.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "net/environment.h"

namespace trainer {
namespace {

/// It is no PrefixStore, so the keys that NCCL's watchdog writes for all groups stay in this store.
class C10dStore final : public c10d::Store {
 public:
  using Bytes = std::vector<uint8_t>;
  using Keys = std::vector<std::string>;

  explicit C10dStore(trainer::Store store) : store_(std::move(store)) {}

  c10::intrusive_ptr<c10d::Store> clone() override {
    c10::intrusive_ptr<c10d::Store> copy = as_c10d_store(store_.clone());
    copy->setTimeout(timeout_);
    return copy;
  }

  void set(const std::string& key, const Bytes& value) override {
    const std::scoped_lock lock(mutex_);
    store_.set(key, text_of(value));
  }

  void append(const std::string& key, const Bytes& value) override {
    const std::scoped_lock lock(mutex_);
    store_.append(key, text_of(value));
  }

  Bytes compareSet(const std::string& key, const Bytes& expected, const Bytes& value) override {
    const std::scoped_lock lock(mutex_);
    return bytes_of(store_.replace(key, text_of(expected), text_of(value)));
  }

  Bytes get(const std::string& key) override { return bytes_of(await(key, timeout_)); }

  int64_t add(const std::string& key, int64_t amount) override {
    const std::scoped_lock lock(mutex_);
    return store_.add(key, amount);
  }

  bool deleteKey(const std::string& key) override {
    const std::scoped_lock lock(mutex_);
    return store_.erase(key);
  }

  bool check(const Keys& keys) override {
    const std::scoped_lock lock(mutex_);
    return std::ranges::all_of(keys, [&](const std::string& key) { return store_.has(key); });
  }

  int64_t getNumKeys() override {
    const std::scoped_lock lock(mutex_);
    return store_.count();
  }

  void wait(const Keys& keys) override { wait(keys, timeout_); }

  void wait(const Keys& keys, const std::chrono::milliseconds& timeout) override {
    for (const std::string& key : keys) {
      await(key, timeout);
    }
  }

 private:
  static std::string text_of(const Bytes& bytes) { return {bytes.begin(), bytes.end()}; }
  static Bytes bytes_of(const std::string& text) { return {text.begin(), text.end()}; }

  std::string await(const std::string& key, std::chrono::milliseconds timeout) {
    const std::scoped_lock lock(mutex_);
    if (timeout == kNoTimeout) {
      return store_.get(key);
    }
    if (auto value = store_.get_within(key, std::chrono::duration<double>(timeout).count())) {
      return *std::move(value);
    }
    C10_THROW_ERROR(DistStoreError, std::format("timed out waiting for '{}' in the store", key));
  }

  std::mutex mutex_;
  trainer::Store store_;
};

}  // namespace

c10::intrusive_ptr<c10d::Store> as_c10d_store(Store store) {
  silence_c10d();
  return c10::make_intrusive<C10dStore>(std::move(store));
}

void silence_c10d() {
  static std::once_flag once;
  std::call_once(once, [] {
    constexpr int only_fatal = 3;
    if (!variable("TORCH_CPP_LOG_LEVEL")) {
      FLAGS_caffe2_log_level = only_fatal;
    }
  });
}

}  // namespace trainer
