#include <trainer/sdk/checkpoint/team.h>

#include <algorithm>
#include <chrono>
#include <format>
#include <future>
#include <limits>
#include <new>
#include <numeric>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

// The first byte of a message. Of several failures the highest counts, so that a transient one does
// not hide one that no retry would cure.
constexpr char success = '0';
constexpr char file_error = '1';
constexpr char other_error = '2';
constexpr char refusal = '3';

std::pair<char, std::string> describe_current_exception() {
  try {
    throw;
  } catch (const Refusal& error) {
    return {refusal, error.what()};
  } catch (const FileError& error) {
    std::string text;
    put_varint(text, static_cast<uint64_t>(error.code().value()));
    return {file_error, text + error.what()};
  } catch (const std::bad_alloc&) {
    return {other_error, "out of memory; free some on this host"};
  } catch (const std::exception& error) {
    return {other_error, error.what()};
  } catch (...) {
    return {other_error, "an unknown exception"};
  }
}

[[noreturn]] void throw_failure(char kind, std::string_view text, const std::string& culprit) {
  if (kind == file_error) {
    ByteReader reader(text, "a worker's message");
    const std::error_code code(static_cast<int>(reader.varint()), std::generic_category());
    throw FileError(culprit + std::string(reader.rest()), code);
  }
  if (kind == refusal) {
    throw Refusal(culprit + std::string(text));
  }
  throw Error(culprit + std::string(text));
}

}  // namespace

Team::Team(Coordinator* coordinator, std::string key, fs::path scratch, std::vector<int> members)
    : coordinator_(coordinator), key_(std::move(key)), scratch_(std::move(scratch)) {
  if (coordinator == nullptr) {
    return;
  }
  members_ = std::move(members);
  if (members_.empty()) {
    members_.resize(coordinator->workers());
    std::iota(members_.begin(), members_.end(), 0);
  }
  rank_ = static_cast<int>(std::ranges::find(members_, coordinator->rank()) - members_.begin());
}

std::vector<std::string> Team::exchange(char kind, std::string_view text) {
  std::vector<std::string> messages{kind + std::string(text)};
  if (workers() > 1 && !lost_) {
    try {
      messages = coordinator_->exchange_among(members_, key_, std::move(messages.front()));
    } catch (...) {
      lost_ = std::current_exception();
    }
  }
  if (lost_) {
    failure_is_shared_ = true;
    std::rethrow_exception(lost_);
  }
  const auto worst =
      std::ranges::max_element(messages, {}, [](const std::string& sent) { return sent.at(0); });
  if (worst->front() != success) {
    failure_is_shared_ = true;
    throw_failure(
        worst->front(), worst->substr(1),
        workers() > 1 ? std::format("rank {}: ", members_[worst - messages.begin()]) : "");
  }
  for (std::string& message : messages) {
    message.erase(0, 1);
  }
  return messages;
}

void Team::together(const std::function<void()>& work) {
  failure_is_shared_ = false;
  std::pair<char, std::string> result{success, ""};
  try {
    work();
  } catch (...) {
    if (failure_is_shared_) {
      throw;
    }
    result = describe_current_exception();
  }
  // After a failure, this stands in for whichever collective call the others make next.
  exchange(result.first, result.second);
}

void Team::meet() {
  exchange(success, "");
}

void Team::while_all_wait(const std::function<void()>& work) {
  std::future<void> done = std::async(std::launch::async, work);
  for (bool is_any_busy = true; is_any_busy;) {
    const bool is_busy = done.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready;
    is_any_busy = !std::ranges::max(exchange(success, is_busy ? "busy" : "")).empty();
  }
  done.get();
}

void Team::send(const fs::path& file) const {
  if (courier_.send) {
    courier_.send(file);
  }
}

void Team::fetch(const fs::path& file) const {
  if (courier_.fetch && !is_present(file)) {
    courier_.fetch(file);
  }
}

std::vector<std::string> Team::exchange(std::string_view message) {
  return exchange(success, message);
}

std::string Team::broadcast(std::string_view message) {
  return std::move(exchange(success, leads() ? message : "").front());
}

void Team::require_same(std::string_view deed) {
  const std::vector<std::string> deeds = exchange(success, deed);
  const auto other =
      std::ranges::find_if(deeds, [&](const std::string& said) { return said != deeds.front(); });
  if (other != deeds.end()) {
    failure_is_shared_ = true;
    throw Error(std::format("rank {} {}, but rank {} {}; start all workers with the same command",
                            members_.front(), deeds.front(), members_[other - deeds.begin()],
                            *other));
  }
}

void Team::gather(std::string_view topic, std::string_view note,
                  const std::function<void(int, ByteReader)>& receive) {
  const auto file_of = [&](int rank) { return scratch_ / std::format("{}.{}", topic, rank); };
  if (!leads()) {
    write_file(file_of(rank_), with_crc(std::string(note)));
    send(file_of(rank_));
  }
  meet();
  if (!leads()) {
    return;
  }
  receive(0, ByteReader(note, topic));
  for (int rank = 1; rank < workers(); ++rank) {
    const std::string file = file_of(rank);
    fetch(file);
    const std::string bytes = read_file(file, std::numeric_limits<uint32_t>::max());
    receive(rank, ByteReader(without_crc(bytes, file), file));
  }
}

}  // namespace trainer::sdk
