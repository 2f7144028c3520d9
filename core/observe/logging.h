#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace trainer {

/// While it lives, takes the messages of trainer::log to standard error and to `train.log`. Those
/// that come before the level or the file is known are held back until then.
class Logging {
 public:
  Logging();
  Logging(const Logging&) = delete;
  Logging& operator=(const Logging&) = delete;
  ~Logging();

  /// `level` is a value of `log.level`. Only the first call counts.
  void show_from(std::string_view level);
  void append_to(const std::filesystem::path& file);

  /// Whether standard error is a terminal that shows messages of the level info.
  bool shows_progress() const;
  /// Keeps `line` below the messages, in place of the one before. An empty one clears it.
  void set_progress(std::string line);

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace trainer
