// The list of all that a step asks of the device.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/trace.h>

namespace trainer::cuda {

struct Launch {
  /// matmul, attention, kernel (one of ours), copy (or cast), aten, transfer or wait.
  std::string_view kind;
  std::string name;
  std::string shapes;
  int64_t flops = 0;
  /// Read from and written to the device's memory.
  int64_t bytes = 0;
  /// Its inputs and its results, once each. A copy has no result that was not there already.
  int64_t least_bytes = 0;
};

/// Prints each launch as a line of JSON, with the op that asked for it.
class Ledger final : public Tracer {
 public:
  static Ledger& instance();

  void add(const Launch& launch);
  /// Returns a function that adds the launches of `work` as those of a replayed graph.
  std::function<void()> record(const std::function<void()>& work);
  /// The launches since the last call were one step.
  static void end_step(size_t peak_bytes);

  void begin(std::string_view name) override { spans_.emplace_back(name); }
  void end() override { spans_.pop_back(); }
  std::string_view current() const override {
    return spans_.empty() ? std::string_view("the loop") : spans_.back();
  }

 private:
  std::vector<std::string> spans_;
  std::vector<std::string>* recorded_ = nullptr;
};

}  // namespace trainer::cuda
