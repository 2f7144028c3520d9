#include <trainer/api/scheduler.h>

#include "config/configuration.h"
#include "testing.h"

namespace trainer::testing {
namespace {

TEST_CASE("the plugin in the manual builds, takes its option and gives its rates") {
  Catalog catalog({MANUAL_PLUGIN}, TEST_PLUGIN_DIRECTORY);
  Configuration configuration({parse_override("scheduler.name", "slow_decay"),
                               parse_override("scheduler.hold_steps", "50")},
                              catalog);
  const auto scheduler = configuration.component(Kind::scheduler).create<Scheduler>();
  CHECK(scheduler->value(0, 3) == 3);
  CHECK(scheduler->value(50, 3) == 3);
  CHECK(scheduler->value(200, 3) == 1.5);
}

}  // namespace
}  // namespace trainer::testing
