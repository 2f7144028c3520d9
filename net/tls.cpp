#include "net/tls.h"

#include <algorithm>
#include <array>
#include <format>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <trainer/api/error.h>

#include "net/secret.h"

namespace trainer {
namespace {

[[noreturn]] void fail_to_start_tls() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  throw Error(std::format("OpenSSL cannot provide TLS 1.3 for the connections between hosts: {}",
                          reason != nullptr ? reason : "it gives no reason"));
}

unsigned give_key(SSL* /*session*/, const char* /*identity*/, unsigned char* key,
                  unsigned /*room*/) {
  std::ranges::copy(secret_key(), key);
  return secret_key().size();
}

unsigned offer_key(SSL* session, const char* /*hint*/, char* identity, unsigned /*identity_room*/,
                   unsigned char* key, unsigned room) {
  std::ranges::copy("trainer", identity);
  return give_key(session, identity, key, room);
}

SSL_CTX* new_tls_context() {
  // Other threads may still be sending when the process ends.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  SSL_CTX* context = SSL_CTX_new(TLS_method());
  // A key that is given by these callbacks goes with SHA-256.
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
    fail_to_start_tls();
  }
  SSL_CTX_set_psk_client_callback(context, offer_key);
  SSL_CTX_set_psk_server_callback(context, give_key);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  return context;
}

SSL* new_tls_session() {
  secret_key();  // It may throw here, and not in a callback.
  static SSL_CTX* const context = new_tls_context();
  return SSL_new(context);
}

}  // namespace

Tls::Tls(Side side) : session_(new_tls_session(), SSL_free) {
  if (!session_) {
    fail_to_start_tls();
  }
  SSL_set_bio(session_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (side == Side::listener) {
    SSL_set_accept_state(session_.get());
    return;
  }
  // No authority is trusted, so a listener that shows a certificate in place of the key fails.
  SSL_set_verify(session_.get(), SSL_VERIFY_PEER, nullptr);
  SSL_connect(session_.get());
}

bool Tls::is_established() const {
  return SSL_is_init_finished(session_.get()) == 1;
}

bool Tls::decrypt(std::string_view bytes, std::string& plain) {
  ERR_clear_error();
  size_t count = 0;
  BIO_write_ex(SSL_get_rbio(session_.get()), bytes.data(), bytes.size(), &count);
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> record;  // NOLINT(*-member-init): filled below.
  while (SSL_read_ex(session_.get(), record.data(), record.size(), &count) == 1) {
    plain.append(record.data(), count);
  }
  if (SSL_get_error(session_.get(), 0) == SSL_ERROR_WANT_READ) {
    return true;
  }
  // Which of the two alerts a listener sends depends on its version of OpenSSL.
  const int reason = ERR_GET_REASON(ERR_peek_error());
  keys_differ_ = reason == SSL_R_BINDER_DOES_NOT_VERIFY ||
                 reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
                 reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
  return false;
}

bool Tls::encrypt(std::string_view plain) {
  size_t count = 0;
  return is_established() && SSL_write_ex(session_.get(), plain.data(), plain.size(), &count) == 1;
}

void Tls::take_output(std::string& bytes) {
  BIO* output = SSL_get_wbio(session_.get());
  const size_t start = bytes.size();
  bytes.resize(start + BIO_ctrl_pending(output));
  size_t count = 0;
  BIO_read_ex(output, bytes.data() + start, bytes.size() - start, &count);
}

}  // namespace trainer
