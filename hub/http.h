// One HTTP request. libcurl makes it, in a module that is loaded when it is first needed.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::hub {

struct Response {
  enum class Fault {
    none,
    /// No server was reached, or its certificate is not trusted.
    no_connection,
    /// The transfer broke off or stalled.
    broken,
    /// Another attempt would fail alike, as with a circle of redirects.
    lasting,
  };

  /// Empty if there is no such header. `name` is in lower case.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
  bool is_success() const { return fault == Fault::none && status / 100 == 2; }

  long status = 0;
  std::map<std::string, std::string> headers;
  Fault fault = Fault::none;
  /// libcurl's description of the fault.
  std::string cause;
};

/// Redirects are followed. An `Authorization` header goes only to the scheme, host and port of
/// `url`. What a callback throws is passed on, and one that returns false ends the request well.
struct Request {
  std::string url;
  bool is_head = false;
  /// Whole lines: "Range: bytes=5-".
  std::vector<std::string> headers;
  /// The longest that the server may be silent.
  long patience_seconds = 0;

  /// Called with the headers of each response, those of redirects too.
  std::function<bool(const Response&)> on_headers = [](const Response&) { return true; };
  /// Called with each part of the body of a successful response.
  std::function<bool(const Response&, std::string_view)> on_body;
  /// Called at least once a second.
  std::function<void()> pulse;
};

/// Any thread may call.
Response perform(const Request& request);

}  // namespace trainer::hub

/// The module's only function.
extern "C" [[gnu::visibility("default")]] void trainer_http_perform(
    const trainer::hub::Request& request, trainer::hub::Response& response);
