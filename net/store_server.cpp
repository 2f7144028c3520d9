#include "net/store_server.h"

#include <sys/epoll.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "net/connection.h"
#include "net/secret.h"
#include "net/store_request.h"

namespace trainer {
namespace {

/// One thread serves all, and waits for none: a frozen worker must not hold up the rest.
class StoreServer {
 public:
  explicit StoreServer(Listener listener)
      : listener_(std::move(listener)), events_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!watch(listener_.descriptor, EPOLLIN)) {
      throw Error("cannot serve the store: " + sdk::last_system_error().message());
    }
  }

  [[noreturn]] void serve() {
    std::array<epoll_event, 64> ready{};
    while (true) {
      const int count = epoll_wait(events_, ready.data(), ready.size(), -1);
      for (int index = 0; index < count; ++index) {
        const int descriptor = ready.at(index).data.fd;
        descriptor == listener_.descriptor ? admit() : attend_to(descriptor);
      }
    }
  }

 private:
  using Verb = StoreRequest::Verb;

  struct Client {
    Connection connection;
    /// The serial number of the client's latest request.
    uint64_t serial = 0;
    std::optional<std::string> awaited_key;
  };

  bool watch(int descriptor, uint32_t kinds) const {
    epoll_event event{.events = kinds, .data = {.fd = descriptor}};
    return epoll_ctl(events_, EPOLL_CTL_ADD, descriptor, &event) == 0;
  }

  void admit() {
    errno = 0;
    if (std::optional<Connection> connection = Connection::accept(listener_)) {
      if (const int descriptor = connection->descriptor();
          watch(descriptor, EPOLLIN | EPOLLOUT | EPOLLET)) {
        clients_.emplace(descriptor, Client{*std::move(connection)});
      }
    } else if (errno == EMFILE || errno == ENFILE) {
      // Clients that have not shown the secret must not use up the descriptors.
      std::erase_if(clients_, [](const auto& one) { return !one.second.connection.is_trusted(); });
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  void attend_to(int descriptor) {
    const auto found = clients_.find(descriptor);
    if (found == clients_.end()) {
      return;
    }
    Client& client = found->second;
    client.connection.flush();
    bool makes_sense = true;
    try {
      while (const std::optional<std::string> bytes = client.connection.receive(0)) {
        hear(client, StoreRequest::decode(*bytes));
      }
    } catch (const Damage&) {
      makes_sense = false;
    }
    if (!makes_sense || !client.connection.is_open()) {
      stop_waiting(client);
      clients_.erase(found);
    }
  }

  void hear(Client& client, const StoreRequest& request) {
    if (client.serial == 0 && outer_host_.empty() && !listener_.address.is_private()) {
      const std::string host = near_host_of(client.connection.descriptor());
      outer_host_ = is_loopback(host) ? "" : host;
    }
    stop_waiting(client);
    client.serial = request.serial;
    const std::string key(request.key);
    if (request.verb == Verb::get && !values_.contains(key)) {
      client.awaited_key = key;
      waiting_[key].insert(&client);
      return;
    }
    answer(client, carry_out(request, key));
    if (const auto value = values_.find(key); value != values_.end() && waiting_.contains(key)) {
      for (const auto waiters = waiting_.extract(key); Client* waiter : waiters.mapped()) {
        waiter->awaited_key.reset();
        answer(*waiter, value->second);
      }
    }
  }

  std::string carry_out(const StoreRequest& request, const std::string& key) {
    const auto found = values_.find(key);
    const std::string_view held = found != values_.end() ? std::string_view(found->second) : "";
    const auto number = [](std::string_view text) {
      return std::strtoll(std::string(text).c_str(), nullptr, 10);
    };
    switch (request.verb) {
      case Verb::set:
        values_[key] = request.value;
        return "";
      case Verb::append:
        values_[key] += request.value;
        return "";
      case Verb::get:
      case Verb::peek:
        return std::string(held);
      case Verb::has:
        return std::to_string(values_.count(key));
      case Verb::replace:
        return held == request.expected ? values_[key] = request.value : std::string(held);
      case Verb::add: {
        const std::string sum = std::to_string(number(held) + number(request.value));
        return values_[key] = sum;
      }
      case Verb::erase:
        return std::to_string(values_.erase(key));
      case Verb::count:
        return std::to_string(values_.size());
      case Verb::outer_host:
        return outer_host_;
    }
    throw Damage("the store knows no such request");
  }

  static void answer(const Client& client, std::string_view text) {
    std::string bytes;
    sdk::put_varint(bytes, client.serial);
    client.connection.post(bytes += text);
  }

  void stop_waiting(Client& client) {
    if (const std::optional<std::string> key = std::exchange(client.awaited_key, {})) {
      waiting_[*key].erase(&client);
      if (waiting_[*key].empty()) {
        waiting_.erase(*key);
      }
    }
  }

  Listener listener_;
  int events_;
  /// The key is the client's descriptor.
  std::map<int, Client> clients_;
  std::map<std::string, std::string> values_;
  std::map<std::string, std::set<Client*>> waiting_;
  std::string outer_host_;
};

}  // namespace

Address serve_store(const Address& address) {
  if (!address.is_private()) {
    provide_secret();
  }
  const Listener listener = listen_at(address);
  std::thread([server = std::make_unique<StoreServer>(listener)] { server->serve(); }).detach();
  return listener.address;
}

}  // namespace trainer
