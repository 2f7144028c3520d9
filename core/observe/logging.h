// Sends the messages of trainer::log to standard error and to `train.log`.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <trainer/api/log.h>

namespace trainer {

/// It is in effect while it lives. Messages are held back until the level and the file are known.
class Logging {
 public:
  Logging();
  Logging(const Logging&) = delete;
  Logging& operator=(const Logging&) = delete;
  ~Logging();

  /// `level` is a value of `log.level`. Only the first call counts.
  void show_from(std::string_view level);
  void append_to(const std::filesystem::path& file);
  /// Shows the warnings and errors that are still held back, and clears the progress line.
  void close();

  /// Hands later messages to `sink`, in place of the console and the file. Null undoes that.
  void divert(log::Sink sink);
  /// Drops held messages, later notes and repeated warnings, for a set-up that is being repeated.
  void set_quiet(bool is_quiet);
  /// Writes to the file alone, for an error that another process prints to the console.
  void record_error(std::string_view text);

  /// Whether `show_from` has been called.
  bool is_shown() const;
  /// Whether this is one of the latest warnings and errors.
  bool has_warned_of(std::string_view text) const;

  /// Whether standard error is a terminal that shows messages of the level info.
  bool shows_progress() const;
  /// Keeps `line` below the messages, in place of the line before. An empty line clears it.
  void set_progress(std::string line);

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
