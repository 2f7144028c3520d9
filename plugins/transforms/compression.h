// Compression: blocks compute with rounded weights, while the optimizer and checkpoints keep the
// exact ones.
#pragma once

#include <set>
#include <string>
#include <vector>

#include <trainer/api/tensor/device_queue.h>

#include "filtered.h"

namespace trainer::transforms {

class Compression final : public Filtered, public Replayable {
 public:
  static void declare_options(Options& options);
  explicit Compression(Options& options);

  void* query(std::string_view asked) noexcept override {
    return asked == Replayable::id ? static_cast<Replayable*>(this) : nullptr;
  }
  int precedence() const override { return 300; }
  bool leaves_updates_alone() const override { return true; }

  void declare(const TransformSetup& setup) override;
  std::string summary() const override;
  void start(const TransformStep& step, bool restored) override;

 private:
  std::string format_;
  std::vector<Parameter*> parameters_;
  /// Parameters with a rounding block that spans two workers; they are gathered to be rounded.
  std::set<const Parameter*> straddling_;
};

}  // namespace trainer::transforms
