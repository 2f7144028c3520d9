#include "net/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <format>
#include <mutex>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>

#include "net/secret.h"
#include "net/tls.h"

namespace trainer {
namespace {

bool leads_to_this_user(int descriptor) {
  ucred other{};
  socklen_t size = sizeof(other);
  return getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 &&
         other.uid == geteuid();
}

/// Warns only once, so that a stranger cannot fill the log.
void warn_of_other_secret() {
  if (static std::atomic<bool> has_warned{false}; !has_warned.exchange(true)) {
    log::warning("a host with another secret has tried to join, and was turned away");
  }
}

}  // namespace

struct Connection::Fields {
  enum class Progress { some, none, ended };

  explicit Fields(int socket) : descriptor(socket) {}
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;
  ~Fields() { close(descriptor); }

  /// Gives the socket what it takes without waiting. Returns `none` if something is left.
  Progress write() {
    const std::scoped_lock lock(mutex);
    if (tls) {
      tls->take_output(outgoing);
    }
    while (written < outgoing.size()) {
      const ssize_t count =
          ::send(descriptor, outgoing.data() + written, outgoing.size() - written, MSG_NOSIGNAL);
      if (count < 0) {
        return errno == EAGAIN ? Progress::none : Progress::ended;
      }
      written += count;
    }
    outgoing = std::string();
    written = 0;
    return Progress::some;
  }

  /// Takes one block from the socket, and waits that long for it.
  Progress read(double seconds) {
    std::array<char, 65536> block;  // NOLINT(*-member-init): filled below.
    if (!becomes_ready(descriptor, POLLIN, seconds)) {
      return Progress::none;
    }
    const ssize_t count = recv(descriptor, block.data(), block.size(), 0);
    if (count <= 0) {
      return count < 0 && errno == EAGAIN ? Progress::some : Progress::ended;
    }
    const std::string_view bytes(block.data(), count);
    if (!tls) {
      arrived += bytes;
      return Progress::some;
    }
    std::unique_lock lock(mutex);
    const bool goes_on = tls->decrypt(bytes, arrived);
    lock.unlock();
    write();  // This sends the handshake's answer.
    return goes_on ? Progress::some : Progress::ended;
  }

  bool enqueue(std::string_view message) {
    std::string framed;
    sdk::put_fixed(framed, uint64_t{message.size()});
    framed += message;
    const std::scoped_lock lock(mutex);
    if (tls) {
      return tls->encrypt(framed);
    }
    outgoing += framed;
    return true;
  }

  std::optional<std::string> take_message() {
    constexpr size_t header = sizeof(uint64_t);
    if (arrived.size() < header) {
      return std::nullopt;
    }
    const auto size = sdk::ByteReader(arrived, "").fixed<uint64_t>();
    if (arrived.size() - header < size) {
      return std::nullopt;
    }
    std::string message = arrived.substr(header, size);
    arrived = arrived.substr(header + size);
    return message;
  }

  const int descriptor;
  // These two belong to the thread that receives.
  std::string arrived;
  bool is_open = true;

  /// The mutex guards the members below.
  std::mutex mutex;
  std::optional<Tls> tls;
  std::string outgoing;
  size_t written = 0;
};

Connection::Connection(int descriptor) : fields_(std::make_unique<Fields>(descriptor)) {
  const int on = 1;
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

Connection::Connection(Connection&& other) noexcept = default;
Connection::~Connection() = default;

std::optional<Connection> Connection::to(const Address& address, double seconds) {
  const int descriptor = connect_to(address, seconds);
  if (descriptor < 0) {
    return std::nullopt;
  }
  Connection connection(descriptor);
  if (address.is_private()) {
    if (!leads_to_this_user(descriptor)) {
      throw Refusal(
          std::format("another user listens at {}; choose another port for the run to meet at",
                      address.text()));
    }
    return connection;
  }
  const Tls& tls = connection.fields_->tls.emplace(Tls::Side::caller);
  connection.flush();
  while (!tls.is_established()) {
    if (connection.fields_->read(seconds) == Fields::Progress::some) {
      continue;
    }
    if (tls.keys_differ()) {
      throw Refusal(std::format("the run at {} has another secret than this host. {}",
                                address.text(), secret_remedy()));
    }
    return std::nullopt;
  }
  return connection;
}

std::optional<Connection> Connection::accept(const Listener& listener) {
  const int descriptor =
      accept4(listener.descriptor, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (descriptor < 0) {
    return std::nullopt;
  }
  Connection connection(descriptor);
  if (!listener.address.is_private()) {
    connection.fields_->tls.emplace(Tls::Side::listener);
  } else if (!leads_to_this_user(descriptor)) {
    return std::nullopt;
  }
  return connection;
}

int Connection::descriptor() const {
  return fields_->descriptor;
}

bool Connection::is_open() const {
  return fields_->is_open;
}

bool Connection::is_trusted() const {
  const std::scoped_lock lock(fields_->mutex);
  return !fields_->tls || fields_->tls->is_established();
}

bool Connection::send(std::string_view message, double seconds) const {
  using enum Fields::Progress;
  Fields::Progress progress = fields_->enqueue(message) ? fields_->write() : ended;
  while (progress == none && becomes_ready(descriptor(), POLLOUT, seconds)) {
    progress = fields_->write();
  }
  if (progress != some) {
    shutdown(descriptor(), SHUT_RDWR);
  }
  return progress == some;
}

void Connection::post(std::string_view message) const {
  fields_->enqueue(message);
  flush();
}

void Connection::flush() const {
  fields_->write();
}

std::optional<std::string> Connection::receive(double seconds) {
  while (true) {
    if (std::optional<std::string> message = fields_->take_message(); message || !is_open()) {
      return message;
    }
    const Fields::Progress progress = fields_->read(seconds);
    if (progress == Fields::Progress::none) {
      return std::nullopt;
    }
    fields_->is_open = progress != Fields::Progress::ended;
    if (fields_->tls && fields_->tls->keys_differ()) {
      warn_of_other_secret();
    }
  }
}

}  // namespace trainer
