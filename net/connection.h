#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "net/sockets.h"

namespace trainer {

/// Whole messages between two processes of one user. At a private address the system vouches for
/// the other end; elsewhere both ends must have the secret, and all is encrypted. No message passes
/// before that. One thread may send while another receives.
class Connection {
 public:
  /// Nothing if no process of a run answers in time. Throws a Refusal if it is a stranger's.
  static std::optional<Connection> to(const Address& address, double seconds);
  /// Waits until somebody comes. Nothing if that fails, or it is known to be a stranger.
  static std::optional<Connection> accept(const Listener& listener);

  Connection(Connection&& other) noexcept;
  Connection& operator=(Connection&&) = delete;
  ~Connection();

  /// For `poll`.
  int descriptor() const;
  /// False once `receive` has found it closed or broken.
  bool is_open() const;
  /// False while the other end has yet to prove that it has the secret.
  bool is_trusted() const;

  /// False if it is broken, or takes nothing for that long.
  bool send(std::string_view message, double seconds) const;
  /// Never waits. What the socket does not take now goes with a later `flush`.
  void post(std::string_view message) const;
  void flush() const;
  /// Nothing if it is closed, or nothing arrives for that long.
  std::optional<std::string> receive(double seconds);

 private:
  struct Fields;
  explicit Connection(int descriptor);

  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
