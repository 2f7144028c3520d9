#include "launch/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>

#include <trainer/sdk/io/bytes.h>

namespace trainer {
namespace {

bool is_passing(int error) {
  return error == EAGAIN || error == EINTR;
}

}  // namespace

Connection::Connection(int descriptor) : descriptor_(descriptor) {
  const int on = 1;
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

Connection::~Connection() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

std::optional<Connection> Connection::to(const Address& address, double seconds) {
  const int descriptor = connect_to(address, seconds);
  return descriptor < 0 ? std::nullopt : std::optional(Connection(descriptor));
}

std::optional<Connection> Connection::accept(const Listener& listener) {
  const int descriptor =
      accept4(listener.descriptor, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  return descriptor < 0 ? std::nullopt : std::optional(Connection(descriptor));
}

bool Connection::becomes_ready(int16_t event, double seconds) const {
  pollfd wanted{.fd = descriptor_, .events = event};
  return poll(&wanted, 1, static_cast<int>(std::ceil(std::clamp(seconds, 0.0, 1e6) * 1000))) != 0;
}

bool Connection::send(std::string_view message, double seconds) const {
  std::string framed;
  sdk::put_fixed(framed, static_cast<uint32_t>(message.size()));
  framed += message;
  for (std::string_view rest = framed; !rest.empty();) {
    const ssize_t count = ::send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && (!is_passing(errno) || !becomes_ready(POLLOUT, seconds))) {
      shutdown(descriptor_, SHUT_RDWR);  // Half a message would garble all after it.
      return false;
    }
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

std::optional<std::string> Connection::receive(double seconds) {
  constexpr size_t header = sizeof(uint32_t);
  while (is_open_) {
    const size_t size =
        arrived_.size() < header ? 0 : sdk::ByteReader(arrived_, "").fixed<uint32_t>();
    if (arrived_.size() >= header + size) {
      std::string message = arrived_.substr(header, size);
      arrived_.erase(0, header + size);
      return message;
    }
    if (!becomes_ready(POLLIN, seconds)) {
      break;
    }
    std::array<char, 65536> block;  // NOLINT(*-member-init): filled below.
    const ssize_t count = recv(descriptor_, block.data(), block.size(), 0);
    is_open_ = size <= longest_message && (count > 0 || (count < 0 && is_passing(errno)));
    arrived_.append(block.data(), std::max<ssize_t>(count, 0));
  }
  return std::nullopt;
}

}  // namespace trainer
