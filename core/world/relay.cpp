#include "world/relay.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <sstream>
#include <utility>

namespace trainer {
namespace {

constexpr const char* mailbox = "mail";
constexpr double store_seconds = 2;
constexpr std::chrono::seconds period{1};

/// Logged text holds no null character, so one can end each message.
std::string letter_of(int rank, log::Level level, std::string_view text) {
  return std::format("{} {} {}{}", rank, static_cast<int>(level), text, '\0');
}

std::string empty_mailbox(Store& store) {
  std::string mail = store.peek(mailbox);
  while (!mail.empty()) {
    std::string grown = store.replace(mailbox, mail, "");
    if (grown.empty()) {
      break;
    }
    mail = std::move(grown);
  }
  return mail;
}

}  // namespace

void Relay::collect() {
  std::istringstream mail(client_->ask(store_seconds, empty_mailbox).value_or(""));
  int rank = 0;
  int level = 0;
  for (std::string text; std::getline((mail >> rank >> level).ignore(), text, '\0');) {
    const auto same = std::ranges::find(letters_, text, &Letter::text);
    if (same != letters_.end()) {
      same->ranks.insert(rank);
    } else {
      letters_.push_back({static_cast<log::Level>(level), text, {rank}});
    }
  }
}

void Relay::deliver() {
  for (const auto& [level, text, ranks] : std::exchange(letters_, {})) {
    if (!logging_->has_warned_of(text)) {
      const std::string marked =
          std::format("{}: {}", describe_numbered("rank", {ranks.begin(), ranks.end()}), text);
      (level == log::Level::error ? log::error : log::warning)(marked);
    }
  }
}

// Messages wait for a round, in which rank 0 and the other workers may log the same text.
void Relay::do_rounds(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!never_notified_.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
    if (logging_->is_shown() && !client_->failure()) {
      const bool were_waiting = !letters_.empty();
      collect();
      if (were_waiting) {
        deliver();
      }
    }
  }
}

Relay::Relay(std::shared_ptr<StoreClient> client, int rank, bool receives, Logging& logging)
    : client_(client), logging_(&logging), receives_(receives) {
  if (receives_) {
    logging.divert(nullptr);
    postman_ = std::jthread([this](const std::stop_token& stop) { do_rounds(stop); });
    return;
  }
  logging.divert([client = std::move(client), rank](log::Level level, std::string_view text) {
    // Warnings that follow a failure are only its consequences.
    if (level >= log::Level::warning && !client->failure()) {
      client->ask(store_seconds, [letter = letter_of(rank, level, text)](Store& store) {
        store.append(mailbox, letter);
        return std::string();
      });
    }
  });
}

void Relay::flush() {
  if (receives_) {
    const std::scoped_lock lock(mutex_);
    collect();
    deliver();
  }
}

}  // namespace trainer
