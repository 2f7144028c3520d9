#pragma once

#include <functional>
#include <string_view>

#include <trainer/api/export.h>

/// Messages for the console and `train.log`. Any thread may log.
namespace trainer::log {

enum class Level { debug, info, warning, error };

TRAINER_API void debug(std::string_view message);
TRAINER_API void info(std::string_view message);
TRAINER_API void warning(std::string_view message);
TRAINER_API void error(std::string_view message);

using Sink = std::function<void(Level, std::string_view)>;

/// For the host. Calls to the sink never overlap. With none, warnings and errors go to stderr.
TRAINER_API void set_sink(Sink sink);

}  // namespace trainer::log
