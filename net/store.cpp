#include "net/store.h"

#include <format>
#include <limits>
#include <utility>

#include <trainer/api/error.h>

namespace trainer {
namespace {

using Verb = StoreRequest::Verb;

constexpr double no_deadline = std::numeric_limits<double>::infinity();

Connection connect_to_store_at(const Address& address) {
  std::optional<Connection> connection = Connection::to(address, no_deadline);
  if (!connection) {
    throw StoreLost("the store does not answer at " + address.text());
  }
  return *std::move(connection);
}

}  // namespace

Route reach_store(const Address& address, double seconds) {
  Route route = reach(address, seconds);
  if (!Connection::to(route.to, seconds)) {
    throw Error(
        std::format("what listens at {} is not the first host (node rank 0), or that has ended; "
                    "check --rendezvous, and that all hosts have one version of this program",
                    address.text()));
  }
  return route;
}

Store::Store(Address address, std::string prefix)
    : address_(std::move(address)),
      prefix_(std::move(prefix)),
      connection_(connect_to_store_at(address_)) {}

void Store::set(const std::string& key, const std::string& value) {
  ask({.verb = Verb::set, .key = key, .value = value});
}

void Store::append(const std::string& key, const std::string& value) {
  ask({.verb = Verb::append, .key = key, .value = value});
}

std::string Store::get(const std::string& key) {
  return ask({.verb = Verb::get, .key = key});
}

std::optional<std::string> Store::get_within(const std::string& key, double seconds) {
  return ask_within({.verb = Verb::get, .key = key}, seconds);
}

std::string Store::peek(const std::string& key) {
  return ask({.verb = Verb::peek, .key = key});
}

bool Store::has(const std::string& key) {
  return ask({.verb = Verb::has, .key = key}) == "1";
}

std::string Store::replace(const std::string& key, const std::string& expected,
                           const std::string& value) {
  return ask({.verb = Verb::replace, .key = key, .value = value, .expected = expected});
}

int64_t Store::add(const std::string& key, int64_t amount) {
  return std::stoll(ask({.verb = Verb::add, .key = key, .value = std::to_string(amount)}));
}

bool Store::erase(const std::string& key) {
  return ask({.verb = Verb::erase, .key = key}) == "1";
}

int64_t Store::count() {
  return std::stoll(ask({.verb = Verb::count}));
}

std::string Store::outer_host() {
  return ask({.verb = Verb::outer_host});
}

std::optional<std::string> Store::ask_within(StoreRequest request, double seconds) {
  const std::string key = std::format("{}/{}", prefix_, request.key);
  request.key = key;
  request.serial = ++serial_;
  const bool was_sent = connection_.send(request.encode(), no_deadline);
  for (std::optional<std::string> bytes; was_sent && (bytes = connection_.receive(seconds));) {
    // An answer with another serial number is the late answer to a wait that was given up.
    if (sdk::ByteReader answer(*bytes, "the store's answer"); answer.varint() == serial_) {
      return std::string(answer.rest());
    }
  }
  if (!was_sent || !connection_.is_open()) {
    throw StoreLost("lost the store at " + address_.text());
  }
  return std::nullopt;
}

std::string Store::ask(const StoreRequest& request) {
  std::optional<std::string> answer = ask_within(request, no_deadline);
  if (!answer) {
    throw StoreLost("cannot wait for the store at " + address_.text());
  }
  return *std::move(answer);
}

}  // namespace trainer
