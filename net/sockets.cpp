#include "net/sockets.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <format>
#include <memory>
#include <random>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/system/stopwatch.h>

namespace trainer {
namespace {

/// An address as the system takes it.
struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  static Endpoint copy_of(const void* address, size_t size) {
    Endpoint endpoint{.size = static_cast<socklen_t>(size)};
    std::memcpy(&endpoint.storage, address, size);
    return endpoint;
  }

  /// `ask` is `getsockname` or `getpeername`.
  static Endpoint of(int descriptor, int (*ask)(int, sockaddr*, socklen_t*)) {
    Endpoint endpoint;
    ask(descriptor, reinterpret_cast<sockaddr*>(&endpoint.storage), &endpoint.size);
    return endpoint;
  }

  const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }

  Address in_numbers() const {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{'0'};
    getnameinfo(raw(), size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    // That is how a listener on every IPv6 interface sees an IPv4 address.
    constexpr std::string_view mapped = "::ffff:";
    const std::string_view text = host.data();
    return {std::string(text.substr(text.starts_with(mapped) ? mapped.size() : 0)),
            static_cast<uint16_t>(std::stoi(port.data()))};
  }
};

/// Returns no endpoint if the name is unknown, and `problem` then says so.
std::vector<Endpoint> resolve(const Address& address, std::string& problem, int flags = 0) {
  if (address.is_private()) {
    sockaddr_un name{.sun_family = AF_UNIX};
    // A null character takes the place of the @.
    const size_t length = address.text().copy(&name.sun_path[1], sizeof(name.sun_path) - 1, 1);
    return {Endpoint::copy_of(&name, offsetof(sockaddr_un, sun_path) + 1 + length)};
  }
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int code = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found); code != 0) {
    problem = gai_strerror(code);
    return {};
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (const addrinfo* next = found; next != nullptr; next = next->ai_next) {
    endpoints.push_back(Endpoint::copy_of(next->ai_addr, next->ai_addrlen));
  }
  return endpoints;
}

class Socket {
 public:
  explicit Socket(const Endpoint& kind, int flags = 0)
      : descriptor_(socket(kind.family(), SOCK_STREAM | SOCK_CLOEXEC | flags, 0)) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    if (descriptor_ >= 0) {
      close(descriptor_);
    }
  }

  int release() { return std::exchange(descriptor_, -1); }

  Address near_end() const { return Endpoint::of(descriptor_, getsockname).in_numbers(); }
  Address far_end() const { return Endpoint::of(descriptor_, getpeername).in_numbers(); }

  bool listens_at(const Endpoint& endpoint) const {
    // A repeated command should not have to wait for the last one's connections to time out.
    const int on = 1;
    return descriptor_ >= 0 &&
           setsockopt(descriptor_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
           bind(descriptor_, endpoint.raw(), endpoint.size) == 0 &&
           listen(descriptor_, SOMAXCONN) == 0;
  }

  /// The socket must be non-blocking.
  std::error_code connect_within(const Endpoint& to, double seconds) const {
    if (descriptor_ < 0 || (connect(descriptor_, to.raw(), to.size) != 0 && errno != EINPROGRESS)) {
      return sdk::last_system_error();
    }
    if (to.family() == AF_UNIX) {
      return {};
    }
    int error = ETIMEDOUT;
    socklen_t size = sizeof(error);
    if (becomes_ready(descriptor_, POLLOUT, seconds)) {
      getsockopt(descriptor_, SOL_SOCKET, SO_ERROR, &error, &size);
    }
    // With nobody listening on this host, a socket can draw that very port and meet itself.
    if (error == 0 && near_end().text() == far_end().text()) {
      error = ECONNREFUSED;
    }
    return {error, std::generic_category()};
  }

 private:
  int descriptor_;
};

Listener listen_privately(Address address) {
  // Any port is one from the range that the system hands out, which a user does not name.
  std::uniform_int_distribution<uint16_t> any_port(32768, 60999);
  std::random_device entropy;
  const bool takes_any = address.port == 0;
  std::string problem;
  for (int attempts_left = takes_any ? 100 : 1; attempts_left > 0; --attempts_left) {
    address.port = takes_any ? any_port(entropy) : address.port;
    const Endpoint endpoint = resolve(address, problem).front();
    Socket socket(endpoint);
    if (socket.listens_at(endpoint)) {
      return {.descriptor = socket.release(), .address = address};
    }
    problem = sdk::last_system_error().message();
  }
  throw Refusal(
      std::format("cannot listen at the Unix socket {}: {}. Each run on a host needs a port of its "
                  "own, by --rendezvous or MASTER_PORT",
                  address.text(), problem));
}

/// Whether the user has asked for this very address, and not for a name that leads to it here.
bool is_literal(const Address& address) {
  std::string ignored;
  return address.host.find("localhost") != std::string::npos ||
         !resolve(address, ignored, AI_NUMERICHOST).empty();
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) {
    return std::nullopt;
  }
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return std::nullopt;
  }
  const std::string digits(text.substr(colon + 1));
  const char* end = digits.data() + digits.size();
  uint16_t port = 0;
  if (host.empty() || std::from_chars(digits.data(), end, port).ptr != end || port == 0) {
    return std::nullopt;
  }
  return Address{std::string(host), port};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? std::format("{}:{}", host, port)
                                             : std::format("[{}]:{}", host, port);
}

Listener listen_at(const Address& address) {
  if (address.is_private()) {
    return listen_privately(address);
  }
  std::string problem;
  for (Endpoint endpoint : resolve(address, problem)) {
    std::string host = endpoint.in_numbers().host;
    const bool is_ipv4 = endpoint.family() == AF_INET;
    const char* every = is_ipv4 ? "0.0.0.0" : "::";
    // The other hosts know the name by another address, which only they can tell.
    if (is_loopback(host) && !is_literal(address)) {
      endpoint = resolve({every, address.port}, problem).at(0);
    } else if (host == every) {
      host = is_ipv4 ? loopback : "::1";
    }
    Socket socket(endpoint);
    if (socket.listens_at(endpoint)) {
      const uint16_t port = socket.near_end().port;
      return {.descriptor = socket.release(), .address = {host, port}};
    }
    problem = sdk::last_system_error().message();
  }
  throw Refusal(std::format(
      "cannot listen at {}: {}. The rendezvous must be a free port at an address of the first "
      "host, and only that host may have --node-rank=0",
      address.text(), problem));
}

Address Route::own_address(const Address& rendezvous) const {
  return {is_loopback(from) ? rendezvous.host : from, 0};
}

Address Route::seen_from_here(const Address& listener) const {
  return {is_loopback(listener.host) ? to.host : listener.host, listener.port};
}

Route reach(const Address& address, double seconds) {
  constexpr double longest_attempt = 3;
  const Stopwatch trying;
  std::string problem;
  bool has_warned = false;
  while (true) {
    for (const Endpoint& endpoint : resolve(address, problem)) {
      const Socket socket(endpoint, SOCK_NONBLOCK);
      const std::error_code error =
          socket.connect_within(endpoint, std::min(seconds, longest_attempt));
      if (!error) {
        return address.is_private() ? Route{.to = address, .from = loopback}
                                    : Route{.to = socket.far_end(), .from = socket.near_end().host};
      }
      problem = error.message();
    }
    if (trying.seconds() >= seconds) {
      throw Error(std::format(
          "the first host (node rank 0) did not answer at {} within mesh.timeout_seconds ({} s): "
          "{}. Check that it was started, with the same address, and that this host can reach it",
          address.text(), seconds, problem));
    }
    if (trying.seconds() >= silent_wait_seconds && !std::exchange(has_warned, true)) {
      log::warning(std::format("waiting for the first host (node rank 0) at {}: {}", address.text(),
                               problem));
    }
    // Retry quickly while the hosts start together, and sparingly when one is late.
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp(trying.seconds() / 20, 0.01, 1.0)));
  }
}

int connect_to(const Address& address, double seconds) {
  std::string problem;
  for (const Endpoint& endpoint : resolve(address, problem)) {
    if (Socket socket(endpoint, SOCK_NONBLOCK); !socket.connect_within(endpoint, seconds)) {
      return socket.release();
    }
  }
  return -1;
}

bool becomes_ready(int descriptor, int16_t event, double seconds) {
  constexpr double longest_poll = 1e6;
  pollfd wanted{.fd = descriptor, .events = event};
  const Stopwatch waiting;
  while (true) {
    const double left = std::clamp(seconds - waiting.seconds(), 0.0, longest_poll);
    const int count = poll(&wanted, 1, static_cast<int>(std::ceil(left * 1000)));
    if (count > 0 || (count == 0 ? left < longest_poll : errno != EINTR)) {
      return count > 0;
    }
  }
}

std::string near_host_of(int descriptor) {
  return Endpoint::of(descriptor, getsockname).in_numbers().host;
}

bool is_loopback(std::string_view host) {
  return host.starts_with("127.") || host == "::1";
}

std::string interface_with(const std::string& host) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    return "";
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
    std::array<char, NI_MAXHOST> numbers{};
    if (next->ifa_addr != nullptr &&
        getnameinfo(next->ifa_addr, sizeof(sockaddr_in6), numbers.data(), numbers.size(), nullptr,
                    0, NI_NUMERICHOST) == 0 &&
        host == numbers.data()) {
      return next->ifa_name;
    }
  }
  return "";
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void allow_many_sockets() {
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace trainer
