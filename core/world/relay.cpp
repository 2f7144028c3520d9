#include "world/relay.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <format>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

namespace trainer {
namespace {

constexpr const char* mailbox = "mail";
constexpr double store_seconds = 2;
constexpr std::chrono::seconds period{1};

struct Letter {
  log::Level level;
  std::string text;
  std::set<int> ranks;
};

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

struct Relay::Fields {
  std::shared_ptr<StoreClient> client;
  Logging* logging;
  bool receives;
  std::mutex mutex;
  std::vector<Letter> letters;
  std::condition_variable_any never_notified;
  std::jthread postman;

  void collect() {
    std::istringstream mail(client->ask(store_seconds, empty_mailbox).value_or(""));
    int rank = 0;
    int level = 0;
    for (std::string text; std::getline((mail >> rank >> level).ignore(), text, '\0');) {
      const auto same = std::ranges::find(letters, text, &Letter::text);
      if (same != letters.end()) {
        same->ranks.insert(rank);
      } else {
        letters.push_back({static_cast<log::Level>(level), text, {rank}});
      }
    }
  }

  void deliver() {
    for (const auto& [level, text, ranks] : std::exchange(letters, {})) {
      if (!logging->has_warned_of(text)) {
        const std::string marked =
            std::format("{}: {}", describe_numbered("rank", {ranks.begin(), ranks.end()}), text);
        (level == log::Level::error ? log::error : log::warning)(marked);
      }
    }
  }

  // Messages wait for a round, in which rank 0 and the other workers may log the same text.
  void do_rounds(const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (!never_notified.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      if (logging->is_shown() && !client->failure()) {
        const bool were_waiting = !letters.empty();
        collect();
        if (were_waiting) {
          deliver();
        }
      }
    }
  }
};

Relay::Relay(std::shared_ptr<StoreClient> client, int rank, bool receives, Logging& logging)
    : fields_(std::make_unique<Fields>(client, &logging, receives)) {
  if (fields_->receives) {
    logging.divert(nullptr);
    fields_->postman =
        std::jthread([this](const std::stop_token& stop) { fields_->do_rounds(stop); });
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

Relay::~Relay() = default;

void Relay::flush() {
  if (fields_->receives) {
    const std::scoped_lock lock(fields_->mutex);
    fields_->collect();
    fields_->deliver();
  }
}

}  // namespace trainer
