#include <algorithm>
#include <atomic>
#include <cctype>
#include <charconv>
#include <cmath>
#include <format>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/hub/environment.h>
#include <trainer/hub/http.h>
#include <trainer/hub/server.h>
#include <trainer/sdk/io/model_links.h>

namespace trainer::hub {
namespace {

constexpr const char* how_to_log_in = "set HF_TOKEN or run `hf auth login`";

/// Leaves the slashes of a path, and not those of a revision.
std::string in_url(std::string_view text, std::string_view kept = "") {
  std::string encoded;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(code) != 0 || kept.find(letter) != std::string::npos ||
                          std::string_view("-._~").find(letter) != std::string::npos;
    encoded += is_plain ? std::string(1, letter) : std::format("%{:02X}", code);
  }
  return encoded;
}

std::string page_of(const Name& name) {
  return (name.type == RepositoryType::model ? "/" : "/datasets/") + name.id;
}

std::string api_of(const Name& name) {
  return (name.type == RepositoryType::model ? "/api/models/" : "/api/datasets/") + name.id;
}

std::string place_of(const Name& name, const std::string& revision, const std::string& path) {
  return std::format("{}/resolve/{}/{}", page_of(name), in_url(revision), in_url(path, "/"));
}

std::optional<uint64_t> number_in(const std::string& text) {
  uint64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [last, failure] = std::from_chars(text.data(), end, number);
  return failure == std::errc() && last == end ? std::optional(number) : std::nullopt;
}

[[noreturn]] void throw_unreachable(const Name& name, std::string_view cause) {
  throw Unreachable(std::format("{} cannot be downloaded: {}", name.describe(), cause));
}

Request request_for(const Name& name, const std::string& place, const Pulse& pulse) {
  require_network(name);
  Request request{.url = endpoint() + place,
                  .patience_seconds = patience_in("HF_HUB_DOWNLOAD_TIMEOUT"),
                  .pulse = pulse};
  if (const Token token = find_token(); !token.secret.empty()) {
    request.headers.push_back("Authorization: Bearer " + token.secret);
  }
  return request;
}

/// What went wrong, in the server's or libcurl's words.
std::string describe_failure(const Response& response) {
  const std::string message = response.header("x-error-message");
  std::string text =
      response.fault != Response::Fault::none
          ? response.cause
          : std::format("HTTP {}{}{}", response.status, message.empty() ? "" : ", ", message);
  // A server may quote the request.
  const std::string secret = find_token().secret;
  for (size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != std::string::npos;) {
    text.erase(at, secret.size());
  }
  return std::format("{:.300}", text);
}

bool is_busy(const Response& response) {
  return response.status == 408 || response.status == 429 || response.status / 100 == 5;
}

[[noreturn]] void refuse_response(const Name& name, const Response& response) {
  const std::string hub = shown_endpoint();
  const std::string failure = describe_failure(response);
  if (response.fault != Response::Fault::none) {
    throw_unreachable(name, std::format("the connection to {} failed ({}). Check the network, "
                                        "HF_ENDPOINT, HTTPS_PROXY and SSL_CERT_FILE, and repeat "
                                        "the command",
                                        hub, failure));
  }
  if (is_busy(response)) {
    throw_unreachable(name,
                      std::format("{} keeps answering {}; repeat the command later", hub, failure));
  }
  const Token token = find_token();
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") {
    name.refuse(std::format("it is gated. Ask for access at {}{}, {}", hub, page_of(name),
                            token.secret.empty()
                                ? std::format("and then {}", how_to_log_in)
                                : "with the account of the token in " + token.source));
  }
  if (code == "RevisionNotFound") {
    name.refuse(
        std::format("it has no such revision ({}); name a branch, a tag or a commit of {}{}",
                    failure, hub, page_of(name)));
  }
  if (response.header("x-error-message").starts_with("Invalid credentials")) {
    name.refuse(
        std::format("{} does not accept the token in {}; replace or remove it", hub, token.source));
  }
  if (code == "RepoNotFound" || response.status == 401 ||
      (response.status == 404 && code.empty())) {
    refuse_as_unknown(name);
  }
  name.refuse(std::format("{} has answered {}; check that {}{} is open to you", hub, failure, hub,
                          page_of(name)));
}

/// Repeats an attempt while its fault may pass. One after which `progress` is higher than ever
/// does not count.
Response persist(const std::function<Response()>& attempt, const Pulse& pulse,
                 const uint64_t& progress = 0) {
  constexpr int most_failures = 6;
  constexpr uint64_t longest_wait_seconds = 300;
  // Until then a failure to connect is final, so that a machine with no network is told at once.
  static std::atomic<bool> has_connected = false;
  uint64_t furthest = progress;
  for (int failures = 0;;) {
    Response response = attempt();
    const bool is_cut_off = response.fault == Response::Fault::no_connection;
    if (!is_cut_off) {
      has_connected = true;
    }
    const bool may_pass = (is_cut_off && has_connected) ||
                          response.fault == Response::Fault::broken || is_busy(response);
    failures = progress > furthest ? 0 : failures + 1;
    furthest = std::max(furthest, progress);
    if (!may_pass || failures == most_failures) {
      return response;
    }
    log::debug("a request is repeated after this: " + describe_failure(response));
    const std::optional<uint64_t> asked = number_in(response.header("retry-after"));
    wait_for(asked ? static_cast<double>(std::min(*asked, longest_wait_seconds))
                   : 0.25 * (std::exp2(failures) - 1),
             pulse);
  }
}

struct Document {
  std::string text;
  /// The header that leads to the next page.
  std::string links;
};

Document ask_api(const Name& name, const std::string& place, const Pulse& pulse) {
  constexpr size_t largest = size_t{256} << 20U;
  std::string text;
  Request request = request_for(name, place, pulse);
  request.on_body = [&](const Response& /*response*/, std::string_view bytes) {
    if (text.append(bytes).size() > largest) {
      name.refuse(std::format("an answer of {} has over 256 MiB", shown_endpoint()));
    }
    return true;
  };
  const Response response = persist(
      [&] {
        text.clear();
        return perform(request);
      },
      pulse);
  if (!response.is_success()) {
    refuse_response(name, response);
  }
  return {std::move(text), response.header("link")};
}

/// Only the query of the next page is taken, so that the token goes nowhere else.
std::string next_query(const std::string& links) {
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) {
    return "";
  }
  const size_t end = links.rfind('>', relation);
  const size_t begin = links.rfind('?', end);
  return begin < end ? links.substr(begin, end - begin) : "";
}

}  // namespace

void require_network(const Name& name) {
  if (const std::string variable = offline_variable(); !variable.empty()) {
    throw_unreachable(
        name, std::format("{} is set, and the cache in {} lacks it or a part of it. Unset that "
                          "variable, or fill the cache where there is a network: {}",
                          variable, sdk::hub_cache_folder().string(), name.download_command()));
  }
}

FileAnswer ask_for_file(const Name& name, const std::string& revision, const std::string& path,
                        const Pulse& pulse) {
  Request request = request_for(name, place_of(name, revision, path), pulse);
  request.is_head = true;
  request.patience_seconds = patience_in("HF_HUB_ETAG_TIMEOUT");
  // The Hub describes a file in its redirect, and the store to which that leads knows less.
  Response hubs;
  const auto is_described = [&] {
    return hubs.headers.contains("x-linked-etag") && hubs.headers.contains("x-linked-size");
  };
  request.on_headers = [&](const Response& response) {
    if (response.status < 400 || response.status == 404) {
      hubs.headers.insert(response.headers.begin(), response.headers.end());
    }
    return !is_described();
  };
  const Response response = persist([&] { return perform(request); }, pulse);

  const std::string commit = hubs.header("x-repo-commit");
  if (const std::string code = response.header("x-error-code");
      response.status == 404 && (code.empty() || code == "EntryNotFound")) {
    return {is_commit(commit) ? commit : "", std::nullopt};
  }
  if (!is_described() && !response.is_success()) {
    refuse_response(name, response);
  }
  std::string etag = hubs.headers.contains("x-linked-etag") ? hubs.header("x-linked-etag")
                                                            : response.header("etag");
  etag.erase(0, etag.starts_with("W/") ? 2 : 0);
  std::erase(etag, '"');
  if (!is_commit(commit) || !is_etag(etag) || (is_commit(revision) && commit != revision)) {
    throw_unreachable(name, std::format("{} does not give the commit and the hash of {} as the Hub "
                                        "does; check HF_ENDPOINT and any proxy",
                                        shown_endpoint(), path));
  }
  const std::string size =
      is_described() ? hubs.header("x-linked-size") : response.header("content-length");
  return {commit, RemoteFile{etag, number_in(size)}};
}

std::string ask_for_commit(const Name& name, const Pulse& pulse) {
  const std::string place = std::format("{}/revision/{}", api_of(name), in_url(name.revision));
  try {
    return commit_in(ask_api(name, place, pulse).text, shown_endpoint() + place);
  } catch (const Damage& damage) {
    throw_unreachable(name, std::format("{}; check HF_ENDPOINT and any proxy", damage.what()));
  }
}

std::string ask_for_tree(const Name& name, const std::string& commit, const Pulse& pulse) {
  constexpr size_t most_entries = 1'000'000;
  const std::string place = std::format("{}/tree/{}", api_of(name), commit);
  TreeText tree;
  size_t entries = 0;
  for (std::string query = "?recursive=true&expand=false"; !query.empty();) {
    const Document page = ask_api(name, place + query, pulse);
    const size_t added = tree.add_page(page.text, shown_endpoint() + place);
    entries += added;
    if (entries > most_entries) {
      name.refuse("it has over a million files; download those that you need with `hf download`");
    }
    query = added > 0 ? next_query(page.links) : "";
  }
  return tree.text();
}

void ask_for_contents(const Name& name, const std::string& commit, const std::string& path,
                      const RemoteFile& file, sdk::File& partial, const Pulse& pulse) {
  uint64_t size = partial.size();
  const auto attempt = [&] {
    Request request = request_for(name, place_of(name, commit, path), pulse);
    if (size > 0) {
      request.headers.push_back(std::format("Range: bytes={}-", size));
    }
    bool is_first = true;
    request.on_body = [&](const Response& response, std::string_view bytes) {
      if (std::exchange(is_first, false) &&
          !response.header("content-range").starts_with(std::format("bytes {}-", size))) {
        size = 0;  // This server takes no ranges.
        partial.truncate(size);
      }
      partial.append(bytes);
      size += bytes.size();
      return size <= file.size.value_or(size);
    };
    Response response = perform(request);
    if (response.is_success() && size < file.size.value_or(0)) {
      response.fault = Response::Fault::broken;
      response.cause = path + " has ended early";
    }
    return response;
  };
  // 416 means that nothing lies beyond what is here.
  if (const Response response = persist(attempt, pulse, size);
      !response.is_success() && response.status != 416) {
    refuse_response(name, response);
  }
}

void refuse_as_unknown(const Name& name) {
  const Token token = find_token();
  name.refuse(std::format(
      "{} has none of that name, or it is private. Check the spelling; for a private one, {}",
      shown_endpoint(),
      token.secret.empty() ? how_to_log_in
                           : std::format("check that the token in {} may read it", token.source)));
}

}  // namespace trainer::hub
