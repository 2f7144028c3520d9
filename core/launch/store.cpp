#include "launch/store.h"

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <vector>

#include <c10/util/Logging.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace trainer {
namespace {

/// c10d logs each broken connection with a stack trace, which would bury the cause.
void silence_c10d() {
  static std::once_flag once;
  std::call_once(once, [] {
    constexpr int only_fatal = 3;
    if (std::getenv("TORCH_CPP_LOG_LEVEL") == nullptr) {  // NOLINT(concurrency-mt-unsafe)
      FLAGS_caffe2_log_level = only_fatal;
    }
  });
}

c10d::TCPStoreOptions options_for(const Address& address) {
  silence_c10d();
  return {.port = address.port, .waitWorkers = false};
}

std::vector<uint8_t> bytes_of(const std::string& text) {
  return {text.begin(), text.end()};
}

}  // namespace

void serve_store(const Listener& listener) {
  c10d::TCPStoreOptions options = options_for(listener.address);
  options.isServer = true;
  // Left to itself, it would listen on every interface.
  options.masterListenFd = listener.descriptor;
  c10::make_intrusive<c10d::TCPStore>(listener.address.host, options).release();
}

struct Store::Fields {
  c10::intrusive_ptr<c10d::Store> store;
};

Store::Store(const Address& address, const std::string& prefix)
    : fields_(std::make_unique<Fields>(c10::make_intrusive<c10d::PrefixStore>(
          prefix, c10::make_intrusive<c10d::TCPStore>(address.host, options_for(address))))) {}

Store::~Store() = default;

void Store::set(const std::string& key, const std::string& value) {
  native().set(key, value);
}

void Store::append(const std::string& key, const std::string& value) {
  native().append(key, bytes_of(value));
}

std::string Store::get(const std::string& key) {
  while (true) {
    try {
      native().wait({key}, std::chrono::hours(24));
      return native().get_to_str(key);
    } catch (const c10::DistStoreError&) {
      // Only the time is up, unless this throws too.
      native().check({key});
    }
  }
}

std::string Store::peek(const std::string& key) {
  return native().check({key}) ? native().get_to_str(key) : "";
}

std::string Store::replace(const std::string& key, const std::string& expected,
                           const std::string& value) {
  return native().compareSet(key, expected, value);
}

int64_t Store::add(const std::string& key, int64_t amount) {
  return native().add(key, amount);
}

void Store::erase(const std::string& key) {
  native().deleteKey(key);
}

c10d::Store& Store::native() const {
  return *fields_->store;
}

}  // namespace trainer
