// Carries whole messages between two processes of one user.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "net/sockets.h"

namespace trainer {

/// At a private address the system vouches for the other end; elsewhere both ends must have the
/// secret, and all is encrypted. No message passes before the other end is trusted. One thread may
/// send while another receives.
class Connection {
 public:
  /// Returns nothing if no process of a run answers in time. Throws a Refusal if a stranger does.
  static std::optional<Connection> to(const Address& address, double seconds);
  /// Waits for a caller. Returns nothing if that fails, or the caller is known to be a stranger.
  static std::optional<Connection> accept(const Listener& listener);

  Connection(Connection&& other) noexcept;
  Connection& operator=(Connection&&) = delete;
  ~Connection();

  /// Returns the socket, for `poll`.
  int descriptor() const;
  /// Returns false once `receive` has found the connection closed or broken.
  bool is_open() const;
  /// False while the other end has yet to prove that it has the secret.
  bool is_trusted() const;

  /// Returns false if the connection is broken, or takes nothing for that long.
  bool send(std::string_view message, double seconds) const;
  /// Never waits. What the socket does not take now goes with a later `flush`.
  void post(std::string_view message) const;
  void flush() const;
  /// Returns nothing if the connection is closed, or nothing arrives for that long.
  std::optional<std::string> receive(double seconds);

 private:
  struct Fields;
  explicit Connection(int descriptor);

  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
