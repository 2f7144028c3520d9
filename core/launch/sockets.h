// Where the store listens, and how a process gets there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace trainer {

constexpr const char* loopback = "127.0.0.1";
/// A longer wait for another host is logged.
constexpr double silent_wait_seconds = 3;

struct Address {
  std::string host;
  uint16_t port = 0;

  /// "HOST:PORT", or "[HOST]:PORT" for an IPv6 number.
  static std::optional<Address> parse(std::string_view text);
  std::string text() const;
};

struct Listener {
  int descriptor = -1;
  /// In numbers.
  Address address;
};

/// Listens at that one address; port 0 takes a free one. Throws a Refusal. If it is
/// `for_other_hosts`, this warns of a name that leads only to loopback.
Listener listen_at(const Address& address, bool for_other_hosts);

/// In numbers.
struct Route {
  Address to;
  /// This host's address on the interface that leads there.
  std::string from;
};

/// Tries until something listens there. Throws Error at the deadline.
Route reach(const Address& address, double seconds);

/// One attempt. Returns a socket that does not block, or -1.
int connect_to(const Address& address, double seconds);

/// For an address in numbers.
bool is_loopback(std::string_view host);

/// The name of the network interface that has this address in numbers; empty if none has.
std::string interface_with(const std::string& host);

std::string host_name();

/// The store has several sockets for each worker, and a Gloo group one for each member.
void allow_many_sockets();

}  // namespace trainer
