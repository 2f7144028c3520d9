// Writes the events' numbers to a new TensorBoard file at once, so that a kill loses none.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <trainer/sdk/io/file.h>

#include "observe/events.h"

namespace trainer {

class TensorBoard final : public Observer {
 public:
  /// `configuration` is TOML.
  TensorBoard(const std::filesystem::path& folder, std::string configuration);

  void observe(const Event& event) override;

 private:
  /// `payload` is a field of TensorFlow's message Event.
  void write(double time, int64_t step, std::string_view payload);

  std::string configuration_;
  /// This is empty after a write has failed.
  std::optional<sdk::File> file_;
  bool has_stepped_ = false;
};

}  // namespace trainer
