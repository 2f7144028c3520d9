#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "launch/sockets.h"

namespace trainer {

/// Whole messages over TCP. One thread may send while another receives.
class Connection {
 public:
  static constexpr size_t longest_message = size_t{16} << 20U;

  /// Nothing if nobody answers in time.
  static std::optional<Connection> to(const Address& address, double seconds);
  /// Waits until somebody comes.
  static std::optional<Connection> accept(const Listener& listener);

  Connection(Connection&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)),
        arrived_(std::move(other.arrived_)),
        is_open_(other.is_open_) {}
  Connection& operator=(Connection&&) = delete;
  ~Connection();

  /// For `poll`.
  int descriptor() const { return descriptor_; }
  /// False once `receive` has found it closed or broken.
  bool is_open() const { return is_open_; }

  /// False if it is broken, or takes nothing for that long.
  bool send(std::string_view message, double seconds) const;
  /// Nothing if it is closed, or nothing arrives for that long.
  std::optional<std::string> receive(double seconds);

 private:
  explicit Connection(int descriptor);

  bool becomes_ready(int16_t event, double seconds) const;

  int descriptor_;
  std::string arrived_;
  bool is_open_ = true;
};

}  // namespace trainer
