#include <trainer/sdk/io/progress_bar.h>

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <format>
#include <utility>

#include <trainer/sdk/io/interruption.h>

namespace trainer::sdk {
namespace {

constexpr const char* clear_line = "\r\x1B[K";

}  // namespace

std::string draw_bar(double share) {
  constexpr size_t width = 20;
  return std::format(
      "[{:{}}]", std::string(static_cast<size_t>(std::clamp(share, 0.0, 1.0) * width), '#'), width);
}

ProgressBar::ProgressBar(std::string label, uint64_t total_bytes)
    : label_(std::move(label)),
      total_bytes_(total_bytes),
      is_on_terminal_(::isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (is_on_terminal_ && shown_ != began_) {
    (void)std::fputs(clear_line, stderr);
  }
}

void ProgressBar::show(uint64_t bytes_done) {
  throw_if_interrupted();
  const Clock::time_point now = Clock::now();
  if (bytes_done == 0 || now - shown_ < std::chrono::milliseconds(is_on_terminal_ ? 200 : 10'000)) {
    return;
  }
  shown_ = now;
  const auto done = static_cast<double>(bytes_done);
  const double share = done / std::max(done, static_cast<double>(total_bytes_));
  const double seconds = std::chrono::duration<double>(now - began_).count();
  const std::string figures = std::format("{:3.0f}%, {:.1f} MB/s, {:.0f} s left", 100 * share,
                                          done / seconds / 1e6, (seconds / share) - seconds);
  const std::string line =
      is_on_terminal_ ? std::format("{}{} {} {}", clear_line, label_, draw_bar(share), figures)
                      : std::format("{}: {}\n", label_, figures);
  (void)std::fputs(line.c_str(), stderr);
}

}  // namespace trainer::sdk
