// The keys and values through which the processes of a run meet. c10d's own store would let anybody
// read and write them.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "net/connection.h"
#include "net/sockets.h"
#include "net/store_request.h"

namespace trainer {

/// This is not an Error, as it only follows from a failure, which a StoreClient puts into words.
class StoreLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Tries until the store answers. Throws Error at the deadline, and a Refusal if the store is a
/// stranger's.
Route reach_store(const Address& address, double seconds);

/// One connection, for one thread at a time. Every call may throw StoreLost. Only `get_within` has
/// a deadline, so the other calls should go through a StoreClient.
class Store {
 public:
  /// Something must be listening there already. `prefix` goes before every key.
  Store(Address address, std::string prefix);

  /// Opens another connection to the same keys.
  Store clone() const { return {address_, prefix_}; }

  void set(const std::string& key, const std::string& value);
  void append(const std::string& key, const std::string& value);

  /// Waits until the key exists.
  std::string get(const std::string& key);
  std::optional<std::string> get_within(const std::string& key, double seconds);
  /// Returns "" if the key does not exist.
  std::string peek(const std::string& key);
  bool has(const std::string& key);
  /// Sets the key if it holds `expected`; a missing one holds "". Returns what it then holds.
  std::string replace(const std::string& key, const std::string& expected,
                      const std::string& value);
  /// Returns the sum.
  int64_t add(const std::string& key, int64_t amount);
  /// Returns whether the key existed.
  bool erase(const std::string& key);
  /// Counts the keys under every prefix.
  int64_t count();

  /// Returns the numeric address at which another host has reached the store, or "" if none has.
  std::string outer_host();

 private:
  std::optional<std::string> ask_within(StoreRequest request, double seconds);
  std::string ask(const StoreRequest& request);

  Address address_;
  std::string prefix_;
  Connection connection_;
  uint64_t serial_ = 0;
};

}  // namespace trainer
