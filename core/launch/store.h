// c10d's key-value store, without its headers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "launch/sockets.h"

namespace c10d {
class Store;
}

namespace trainer {

/// Serves the store from a thread of this process, for as long as the process lives.
void serve_store(const Listener& listener);

/// One connection, for one thread at a time. No call has a deadline, so a Link makes them.
class Store {
 public:
  /// Something must be listening there already. `prefix` goes before every key.
  Store(const Address& address, const std::string& prefix);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  // These two do not wait for the store's answer.
  void set(const std::string& key, const std::string& value);
  void append(const std::string& key, const std::string& value);

  /// Waits until the key exists.
  std::string get(const std::string& key);
  /// Empty if the key does not exist.
  std::string peek(const std::string& key);
  /// Sets the key if it holds `expected`; a missing one holds "". Returns what it then holds.
  std::string replace(const std::string& key, const std::string& expected,
                      const std::string& value);
  /// Returns the sum.
  int64_t add(const std::string& key, int64_t amount);
  void erase(const std::string& key);

  /// Counts its own references, so an intrusive pointer to it may outlive this object.
  c10d::Store& native() const;

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
