// Which settings affect a command, by what their options declare.
#pragma once

#include <trainer/api/options.h>

#include "cli/commands.h"

namespace trainer {

/// Those of `settings` that affect this use. They also choose the components whose declarations
/// count, and where they choose none, `stored` does.
Settings settings_for(OptionUse use, const Settings& settings, Catalog& catalog,
                      const Settings& stored = {});

/// Refuses an override that the command would ignore. `stored` are a checkpoint's settings.
void check_overrides(OptionUse use, const Invocation& invocation, const Settings& stored = {});

/// Refuses overrides that have no effect, for a reason that no declaration can know.
void refuse_as_idle(const Settings& overrides);

}  // namespace trainer
