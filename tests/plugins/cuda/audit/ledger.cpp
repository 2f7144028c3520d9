#include "ledger.h"

#include <format>
#include <iostream>

#include <c10/util/ScopeExit.h>

namespace trainer::cuda {

Ledger& Ledger::instance() {
  static auto* const ledger = new Ledger;
  return *ledger;
}

void Ledger::add(const Launch& launch) {
  const std::string line = std::format(
      R"({{"kind": "{}", "op": "{}", "name": "{}", "shapes": "{}", "flops": {}, "bytes": {}, )"
      R"("least_bytes": {}, "is_replayed": {}}})"
      "\n",
      launch.kind, current(), launch.name, launch.shapes, launch.flops, launch.bytes,
      launch.least_bytes, recorded_ != nullptr);
  if (recorded_ != nullptr) {
    recorded_->push_back(line);
  } else {
    std::cout << line;
  }
}

std::function<void()> Ledger::record(const std::function<void()>& work) {
  std::vector<std::string> lines;
  recorded_ = &lines;
  const auto stop = c10::make_scope_exit([this] { recorded_ = nullptr; });
  work();
  return [lines] {
    for (const std::string& line : lines) {
      std::cout << line;
    }
  };
}

void Ledger::end_step(size_t peak_bytes) {
  std::cout << std::format("{{\"peak_bytes\": {}}}\n", peak_bytes) << std::flush;
}

}  // namespace trainer::cuda
