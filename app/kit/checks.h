// The conformance kit: what `trainer plugins test` asks of a component.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kit/isolation.h"
#include "kit/subject.h"

namespace trainer::kit {

struct Check {
  std::string name;
  /// Throws Skip, or whatever tells why it fails.
  std::function<void(const Subject&)> run;
};
using Checks = std::vector<Check>;

/// If one of these does not pass, the others cannot be tried.
Checks first_checks();
/// Returns the other checks, in the order in which they must run.
Checks checks_of(Kind kind);

Checks option_checks();
Checks run_checks(Kind kind);
Checks backend_checks();
Checks scheduler_checks();
Checks checkpointer_checks();
Checks model_checks();
Checks data_checks();

}  // namespace trainer::kit
