#include <trainer/api/tensor/op_table.h>

#include <optional>
#include <string>

#include "messages.h"
#include "testing.h"

namespace trainer::testing {
namespace {

/// An op that has gained two features. Its result says who computed it.
struct Attend {
  static constexpr std::string_view id = "attend/1";
  static constexpr std::string_view with_window = "window";
  static constexpr std::string_view with_soft_cap = "soft cap";
  using Result = std::string;

  std::optional<int> window;
  std::optional<double> soft_cap;

  OpFeatures features() const {
    OpFeatures used;
    if (window) {
      used.push_back(with_window);
    }
    if (soft_cap) {
      used.push_back(with_soft_cap);
    }
    return used;
  }
  Result reference() const { return "reference"; }
};

std::optional<std::string> take_any_call(const Attend& /*op*/) {
  return "backend";
}

TEST_CASE("a backend that declares no feature gets only the calls that use none") {
  const CapturedLog log;
  OpTable ops;
  ops.provide<Attend>(take_any_call);
  CHECK(ops.run(Attend{.window = 8}) == "reference");
  CHECK(ops.run(Attend{.soft_cap = 50.0}) == "reference");
  CHECK_FALSE(ops.has_found_an_override());
  CHECK(ops.run(Attend{}) == "backend");
  CHECK(log.text() ==
        "op attend/1 runs in plain ATen: the backend does not support its feature window\n");
}

TEST_CASE("a backend gets a call only if it declares every feature that the call uses") {
  const Attend both{.window = 8, .soft_cap = 50.0};
  OpTable ops(OpTable::Fallbacks::silent);
  ops.provide<Attend>(take_any_call, {Attend::with_window});
  CHECK(ops.run(Attend{}) == "backend");
  CHECK(ops.run(Attend{.window = 8}) == "backend");
  CHECK(ops.run(both) == "reference");

  ops.provide<Attend>(take_any_call, {Attend::with_soft_cap, Attend::with_window});
  CHECK(ops.run(both) == "backend");

  // A backend that replaces another's override does not inherit its features.
  ops.provide<Attend>(take_any_call);
  CHECK(ops.run(both) == "reference");
}

TEST_CASE("a backend may still decline a call whose features it declares") {
  const CapturedLog log;
  OpTable ops;
  ops.provide<Attend>([](const Attend&) { return std::nullopt; }, {Attend::with_window});
  CHECK(ops.run(Attend{.window = 8}) == "reference");
  check_mentions(log.text(), {"attend/1", "declined a call"});
}

}  // namespace
}  // namespace trainer::testing
