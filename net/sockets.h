// Where the store listens, and how a process gets there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace trainer {

constexpr const char* loopback = "127.0.0.1";
/// In place of a host, for a run that has only one: a Unix socket with the name "@trainer:PORT". It
/// is in Linux's abstract namespace, so even a killed run leaves nothing behind.
constexpr const char* private_host = "@trainer";
/// A longer wait for another host is logged.
constexpr double silent_wait_seconds = 3;

struct Address {
  std::string host;
  uint16_t port = 0;

  /// "HOST:PORT", or "[HOST]:PORT" for an IPv6 number.
  static std::optional<Address> parse(std::string_view text);
  std::string text() const;
  bool is_private() const { return host == private_host; }
};

struct Listener {
  int descriptor = -1;
  /// In numbers, and as this host reaches it.
  Address address;
};

/// Port 0 takes a free one. It listens at that one address, unless the host is a name that means
/// loopback only here, as on Debian: then on every interface. Throws a Refusal.
Listener listen_at(const Address& address);

/// To the first host, in numbers.
struct Route {
  Address to;
  /// This host's address on the interface that leads there.
  std::string from;

  /// Where to listen for all who reach the first host as `rendezvous`. Its port is 0.
  Address own_address(const Address& rendezvous) const;
  /// Of a listener at another's `own_address`, in which loopback stands for the first host.
  Address seen_from_here(const Address& listener) const;
};

/// Tries until something listens there. Throws Error at the deadline.
Route reach(const Address& address, double seconds);

/// One attempt. Returns a socket that does not block, or -1.
int connect_to(const Address& address, double seconds);

/// Waits that long at most for one of `poll`'s events, whatever signals come.
bool becomes_ready(int descriptor, int16_t event, double seconds);

/// This end's address of a TCP connection, in numbers.
std::string near_host_of(int descriptor);

/// For an address in numbers.
bool is_loopback(std::string_view host);

/// The name of the network interface that has this address in numbers; empty if none has.
std::string interface_with(const std::string& host);

std::string host_name();

/// The store has several sockets for each worker, and a Gloo group one for each member.
void allow_many_sockets();

}  // namespace trainer
