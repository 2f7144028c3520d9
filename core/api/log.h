// Messages for the console and `train.log`. Any thread may log.
#pragma once

#include <functional>
#include <string_view>

namespace trainer::log {

enum class Level { debug, info, warning, error };

void debug(std::string_view message);
void info(std::string_view message);
void warning(std::string_view message);
void error(std::string_view message);

using Sink = std::function<void(Level, std::string_view)>;

/// For the host. Calls to the sink never overlap. With none, warnings and errors go to stderr.
void set_sink(Sink sink);

}  // namespace trainer::log
