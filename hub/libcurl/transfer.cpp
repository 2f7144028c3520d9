// The only file that uses libcurl, which reads the variables for proxies by itself.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <memory>
#include <utility>

#include <curl/curl.h>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

#include "http.h"

namespace trainer::hub {
namespace {

/// Each thread has one handle, which keeps its connections open from one request to the next.
CURL* fresh_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  thread_local const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                                curl_easy_cleanup);
  if (started != CURLE_OK || !handle) {
    throw Error("libcurl cannot start");
  }
  curl_easy_reset(handle.get());
  return handle.get();
}

/// Of the variables for one option, the later wins.
void set_trusted_certificates(CURL* handle) {
  for (const auto& [variable, option] : {std::pair("CURL_CA_BUNDLE", CURLOPT_CAINFO),
                                         {"REQUESTS_CA_BUNDLE", CURLOPT_CAINFO},
                                         {"SSL_CERT_FILE", CURLOPT_CAINFO},
                                         {"SSL_CERT_DIR", CURLOPT_CAPATH}}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') {
      curl_easy_setopt(handle, option, value);
      curl_easy_setopt(
          handle, option == CURLOPT_CAINFO ? CURLOPT_PROXY_CAINFO : CURLOPT_PROXY_CAPATH, value);
    }
  }
}

class Transfer {
 public:
  Transfer(const Request& request, Response& response) : request_(request), response_(response) {}

  void run() {
    constexpr long connect_seconds = 10;
    constexpr long most_redirects = 10;
    constexpr long buffer_bytes = 1L << 20U;
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr,
                                                                        curl_slist_free_all);
    for (const std::string& line : request_.headers) {
      headers.reset(curl_slist_append(headers.release(), line.c_str()));
    }
    std::array<char, CURL_ERROR_SIZE> cause{};
    curl_easy_setopt(handle_, CURLOPT_URL, request_.url.c_str());
    curl_easy_setopt(handle_, CURLOPT_NOBODY, request_.is_head ? 1L : 0L);
    curl_easy_setopt(handle_, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(handle_, CURLOPT_USERAGENT, "trainer");
    curl_easy_setopt(handle_, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(handle_, CURLOPT_REDIR_PROTOCOLS_STR,
                     request_.url.starts_with("http:") ? "http,https" : "https");
    curl_easy_setopt(handle_, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(handle_, CURLOPT_MAXREDIRS, most_redirects);
    curl_easy_setopt(handle_, CURLOPT_CONNECTTIMEOUT, connect_seconds);
    curl_easy_setopt(handle_, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle_, CURLOPT_LOW_SPEED_TIME, request_.patience_seconds);
    curl_easy_setopt(handle_, CURLOPT_BUFFERSIZE, buffer_bytes);
    curl_easy_setopt(handle_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle_, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(handle_, CURLOPT_ERRORBUFFER, cause.data());
    curl_easy_setopt(handle_, CURLOPT_PREREQFUNCTION, note_connection);
    curl_easy_setopt(handle_, CURLOPT_PREREQDATA, this);
    curl_easy_setopt(handle_, CURLOPT_HEADERFUNCTION, receive<&Transfer::take_header>);
    curl_easy_setopt(handle_, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(handle_, CURLOPT_WRITEFUNCTION, receive<&Transfer::take_body>);
    curl_easy_setopt(handle_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(handle_, CURLOPT_XFERINFOFUNCTION, pulse);
    curl_easy_setopt(handle_, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(handle_, CURLOPT_NOPROGRESS, 0L);
    set_trusted_certificates(handle_);

    const CURLcode code = curl_easy_perform(handle_);
    curl_easy_reset(handle_);  // It outlives all that it points to.
    if (thrown_) {
      std::rethrow_exception(thrown_);
    }
    if (code != CURLE_OK && !is_ended_) {
      response_.fault = fault_of(code);
      response_.cause = cause.front() != '\0' ? cause.data() : curl_easy_strerror(code);
    }
  }

 private:
  Response::Fault fault_of(CURLcode code) const {
    if (!is_connected_) {
      return Response::Fault::no_connection;
    }
    const bool lasts = code == CURLE_TOO_MANY_REDIRECTS || code == CURLE_UNSUPPORTED_PROTOCOL ||
                       code == CURLE_URL_MALFORMAT || code == CURLE_PEER_FAILED_VERIFICATION;
    return lasts ? Response::Fault::lasting : Response::Fault::broken;
  }

  /// Returns whether to go on. No exception may pass through libcurl.
  template <class Callback>
  bool guarded(const Callback& callback) noexcept {
    try {
      is_ended_ = is_ended_ || !callback();
    } catch (...) {
      thrown_ = std::current_exception();
      is_ended_ = true;
    }
    return !is_ended_;
  }

  bool take_header(std::string_view line) {
    line = line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
    if (line.starts_with("HTTP/")) {
      response_.headers.clear();
    } else if (line.empty()) {
      curl_easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &response_.status);
      return request_.on_headers(response_);
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      const size_t value = std::min(line.size(), line.find_first_not_of(" \t", colon + 1));
      response_.headers[sdk::lower_case(line.substr(0, colon))] = line.substr(value);
    }
    return true;
  }

  bool take_body(std::string_view bytes) {
    return response_.is_success() && request_.on_body(response_, bytes);
  }

  template <bool (Transfer::*take)(std::string_view)>
  static size_t receive(char* bytes, size_t /*one*/, size_t size, void* opaque) {
    auto* self = static_cast<Transfer*>(opaque);
    return self->guarded([&] { return (self->*take)({bytes, size}); }) ? size
                                                                       : CURL_WRITEFUNC_ERROR;
  }

  static int pulse(void* opaque, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto* self = static_cast<Transfer*>(opaque);
    const auto beat = [self] {
      self->request_.pulse();
      return true;
    };
    return self->guarded(beat) ? 0 : 1;
  }

  static int note_connection(void* opaque, char*, char*, int, int) {
    static_cast<Transfer*>(opaque)->is_connected_ = true;
    return CURL_PREREQFUNC_OK;
  }

  const Request& request_;
  Response& response_;
  CURL* handle_ = fresh_handle();
  bool is_connected_ = false;
  /// By a callback.
  bool is_ended_ = false;
  std::exception_ptr thrown_;
};

}  // namespace
}  // namespace trainer::hub

void trainer_http_perform(const trainer::hub::Request& request, trainer::hub::Response& response) {
  trainer::hub::Transfer(request, response).run();
}
