#include "launch/sockets.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <format>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "observe/events.h"

namespace trainer {
namespace {

using Candidates = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

/// Null if the name is unknown, and `problem` then says so.
Candidates resolve(const Address& address, std::string& problem) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int code = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found); code != 0) {
    problem = gai_strerror(code);
  }
  return {found, freeaddrinfo};
}

class Socket {
 public:
  explicit Socket(const addrinfo& kind, int flags = 0)
      : descriptor_(socket(kind.ai_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0)) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    if (descriptor_ >= 0) {
      close(descriptor_);
    }
  }

  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

  Address near_end() const { return end(getsockname); }
  Address far_end() const { return end(getpeername); }

  /// For a socket that does not block.
  std::error_code connect_within(const addrinfo& to, double seconds) const {
    if (descriptor_ < 0 ||
        (connect(descriptor_, to.ai_addr, to.ai_addrlen) != 0 && errno != EINPROGRESS)) {
      return sdk::last_system_error();
    }
    pollfd writable{.fd = descriptor_, .events = POLLOUT};
    int error = ETIMEDOUT;
    socklen_t size = sizeof(error);
    if (poll(&writable, 1, static_cast<int>(seconds * 1000)) == 1) {
      getsockopt(descriptor_, SOL_SOCKET, SO_ERROR, &error, &size);
    }
    // With nobody listening on this host, a socket can draw that very port and meet itself.
    if (error == 0 && near_end().text() == far_end().text()) {
      error = ECONNREFUSED;
    }
    return {error, std::generic_category()};
  }

 private:
  Address end(int (*ask)(int, sockaddr*, socklen_t*)) const {
    sockaddr_storage storage{};
    socklen_t size = sizeof(storage);
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{'0'};
    ask(descriptor_, address, &size);
    getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    return {host.data(), static_cast<uint16_t>(std::stoi(port.data()))};
  }

  int descriptor_;
};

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

Listener listen_at(const Address& address, bool for_other_hosts) {
  std::string problem;
  const Candidates candidates = resolve(address, problem);
  for (const addrinfo* next = candidates.get(); next != nullptr; next = next->ai_next) {
    Socket socket(*next);
    // A repeated command is not to wait for the last one's connections to fade.
    const int on = 1;
    if (socket.descriptor() >= 0 &&
        setsockopt(socket.descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(socket.descriptor(), next->ai_addr, next->ai_addrlen) == 0 &&
        listen(socket.descriptor(), SOMAXCONN) == 0) {
      Address bound = socket.near_end();
      if (for_other_hosts && is_loopback(bound.host) && bound.host != address.host &&
          address.host != "localhost") {
        log::warning(std::format(
            "on this host {} means {}, which no other host can reach; give an address in numbers "
            "as --rendezvous",
            address.host, bound.host));
      }
      return {.descriptor = socket.release(), .address = std::move(bound)};
    }
    problem = sdk::last_system_error().message();
  }
  throw Refusal(std::format(
      "cannot listen at {}: {}. The rendezvous must be a free port at an address of the first "
      "host, and only that host may have --node-rank=0",
      address.text(), problem));
}

Route reach(const Address& address, double seconds) {
  constexpr double longest_attempt = 3;
  const Stopwatch trying;
  std::string problem;
  bool has_warned = false;
  while (true) {
    const Candidates candidates = resolve(address, problem);
    for (const addrinfo* next = candidates.get(); next != nullptr; next = next->ai_next) {
      const Socket socket(*next, SOCK_NONBLOCK);
      const std::error_code error =
          socket.connect_within(*next, std::min(seconds, longest_attempt));
      if (!error) {
        return {.to = socket.far_end(), .from = socket.near_end().host};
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
    // Quick while the hosts start together, and sparing when one is late.
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp(trying.seconds() / 20, 0.01, 1.0)));
  }
}

int connect_to(const Address& address, double seconds) {
  std::string problem;
  const Candidates candidates = resolve(address, problem);
  for (const addrinfo* next = candidates.get(); next != nullptr; next = next->ai_next) {
    if (Socket socket(*next, SOCK_NONBLOCK); !socket.connect_within(*next, seconds)) {
      return socket.release();
    }
  }
  return -1;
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
