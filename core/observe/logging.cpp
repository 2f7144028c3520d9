#include "observe/logging.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <trainer/api/log.h>

#include "observe/text.h"

namespace trainer {
namespace {

using Level = spdlog::level::level_enum;

struct Message {
  spdlog::log_clock::time_point time;
  Level level;
  std::string text;
};

Level spdlog_level(log::Level level) {
  switch (level) {
    case log::Level::debug:
      return Level::debug;
    case log::Level::info:
      return Level::info;
    case log::Level::warning:
      return Level::warn;
    case log::Level::error:
      break;
  }
  return Level::err;
}

void write(spdlog::logger& logger, const Message& message) {
  logger.log(message.time, {}, message.level, message.text);
}

bool stderr_is_terminal() {
  const char* type = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return isatty(STDERR_FILENO) == 1 && (type == nullptr || std::string_view(type) != "dumb");
}

/// Cuts the line to the terminal's width, since a line that wrapped could not be erased.
void draw_progress(std::string_view line) {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0) {
    line = line.substr(0, window.ws_col - 1U);
  }
  (void)std::fputs(("\r" + std::string(line) + "\x1b[K").c_str(), stderr);
}

}  // namespace

struct Logging::Fields {
  /// Bounds the memory of a command that never opens a file.
  static constexpr size_t most_held = 1000;

  std::mutex mutex;
  std::optional<spdlog::logger> console;
  std::optional<spdlog::logger> file;
  std::vector<Message> held;
  std::deque<std::string> latest_warnings;
  std::string progress;
  log::Sink diversion;
  bool is_quiet = false;

  void take(log::Level level, std::string text) {
    std::unique_lock lock(mutex);
    if (const log::Sink sink = diversion) {
      lock.unlock();
      sink(level, text);
      return;
    }
    if (is_quiet && (level == log::Level::info || std::ranges::count(latest_warnings, text) > 0)) {
      return;
    }
    if (level >= log::Level::warning) {
      latest_warnings.push_front(text);
      latest_warnings.resize(std::min(latest_warnings.size(), most_held));
    }
    Message message{spdlog::log_clock::now(), spdlog_level(level), std::move(text)};
    if (console && console->should_log(message.level)) {
      if (!progress.empty()) {
        draw_progress("");
      }
      write(*console, message);
      if (!progress.empty()) {
        draw_progress(progress);
      }
    }
    if (file) {
      write(*file, message);
    } else if (held.size() < most_held || message.level == Level::err) {
      held.push_back(std::move(message));
    }
  }
};

Logging::Logging() : fields_(std::make_unique<Fields>()) {
  log::set_sink(
      [this](log::Level level, std::string_view text) { fields_->take(level, printable(text)); });
}

Logging::~Logging() {
  log::set_sink(nullptr);
  close();
}

void Logging::close() {
  set_progress("");
  show_from("warning");
}

void Logging::divert(log::Sink sink) {
  const std::scoped_lock lock(fields_->mutex);
  fields_->diversion = std::move(sink);
}

void Logging::set_quiet(bool is_quiet) {
  const std::scoped_lock lock(fields_->mutex);
  fields_->is_quiet = is_quiet;
  if (is_quiet) {
    fields_->held.clear();
  }
}

void Logging::record_error(std::string_view text) {
  const std::scoped_lock lock(fields_->mutex);
  if (fields_->file) {
    write(*fields_->file, {spdlog::log_clock::now(), Level::err, printable(text)});
  }
}

bool Logging::is_shown() const {
  const std::scoped_lock lock(fields_->mutex);
  return fields_->console.has_value();
}

bool Logging::has_warned_of(std::string_view text) const {
  const std::scoped_lock lock(fields_->mutex);
  return std::ranges::find(fields_->latest_warnings, text) != fields_->latest_warnings.end();
}

void Logging::show_from(std::string_view level) {
  const std::scoped_lock lock(fields_->mutex);
  if (fields_->console) {
    return;
  }
  spdlog::logger& console =
      fields_->console.emplace("console", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  console.set_pattern("%H:%M:%S %^%l%$: %v");
  console.set_level(spdlog::level::from_str(std::string(level)));
  for (const Message& message : fields_->held) {
    write(console, message);
  }
}

void Logging::append_to(const std::filesystem::path& file) {
  show_from("info");
  const std::scoped_lock lock(fields_->mutex);
  spdlog::logger& logger =
      fields_->file.emplace("file", std::make_shared<spdlog::sinks::basic_file_sink_mt>(file));
  logger.set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
  // The log file must get the run's record even if the console is quiet.
  logger.set_level(std::min(fields_->console.value().level(), Level::info));
  logger.flush_on(Level::debug);
  for (const Message& message : std::exchange(fields_->held, {})) {
    write(logger, message);
  }
}

bool Logging::shows_progress() const {
  return stderr_is_terminal() && fields_->console && fields_->console->should_log(Level::info);
}

void Logging::set_progress(std::string line) {
  const std::scoped_lock lock(fields_->mutex);
  if (line != fields_->progress) {
    fields_->progress = std::move(line);
    draw_progress(fields_->progress);
  }
}

}  // namespace trainer
