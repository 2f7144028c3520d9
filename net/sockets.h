// Where the store listens, and how a process gets there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace trainer {

constexpr const char* loopback = "127.0.0.1";
/// A run on one host uses this as its host name, which means a Unix socket named "@trainer:PORT".
/// That is in Linux's abstract namespace, so even a killed run leaves nothing behind.
constexpr const char* private_host = "@trainer";
/// A longer wait for another host is logged.
constexpr double silent_wait_seconds = 3;

struct Address {
  std::string host;
  uint16_t port = 0;

  /// Parses "HOST:PORT", or "[HOST]:PORT" for a numeric IPv6 address.
  static std::optional<Address> parse(std::string_view text);
  std::string text() const;
  bool is_private() const { return host == private_host; }
};

struct Listener {
  int descriptor = -1;
  /// The numeric address at which this host reaches the listener.
  Address address;
};

/// Port 0 takes a free one. It listens at that one address, unless the host is a name that means
/// loopback only here, as on Debian: then on every interface. Throws a Refusal.
Listener listen_at(const Address& address);

/// The route to the first host, as numeric addresses.
struct Route {
  Address to;
  /// This host's address on the interface that leads there.
  std::string from;

  /// Where to listen for all who reach the first host as `rendezvous`. Its port is 0.
  Address own_address(const Address& rendezvous) const;
  /// Translates another host's `own_address`, in which loopback stands for the first host.
  Address seen_from_here(const Address& listener) const;
};

/// Tries until something listens there. Throws Error at the deadline.
Route reach(const Address& address, double seconds);

/// Makes one attempt. Returns a socket that does not block, or -1.
int connect_to(const Address& address, double seconds);

/// Waits that long at most for one of `poll`'s events, whatever signals come.
bool becomes_ready(int descriptor, int16_t event, double seconds);

/// Returns the numeric address of this end of a TCP connection.
std::string near_host_of(int descriptor);

/// `host` must be a numeric address.
bool is_loopback(std::string_view host);

/// Returns the name of the network interface that has this numeric address, or "" if none has.
std::string interface_with(const std::string& host);

std::string host_name();

/// The store has several sockets for each worker, and a Gloo group one for each member.
void allow_many_sockets();

}  // namespace trainer
