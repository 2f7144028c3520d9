#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "observe/events.h"

namespace trainer {

/// One round over the held-out rows that `[eval]` chooses, as the `eval` event of `step`. Every
/// target counts alike, whichever batch holds it. Returns nothing if `interrupted`, which all
/// workers ask together between passes.
std::optional<Event> evaluate(const Assembly& assembly, const Dataset& validation_set, int64_t step,
                              const std::function<bool()>& interrupted);

}  // namespace trainer
