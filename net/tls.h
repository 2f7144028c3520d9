// One end of TLS 1.3, with `secret_key` as the pre-shared key.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct ssl_st;

namespace trainer {

/// Each end proves that it has the key without sending it. This class only turns bytes into bytes;
/// a Connection moves them.
class Tls {
 public:
  enum class Side { caller, listener };

  explicit Tls(Side side);

  bool is_established() const;
  /// Whether the handshake has failed because the two ends have different keys.
  bool keys_differ() const { return keys_differ_; }

  /// Takes bytes from the other end, and appends what they say to `plain`. False if it has ended.
  bool decrypt(std::string_view bytes, std::string& plain);
  /// The session must be established already.
  bool encrypt(std::string_view plain);
  /// Appends all that is to go to the other end.
  void take_output(std::string& bytes);

 private:
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  bool keys_differ_ = false;
};

}  // namespace trainer
