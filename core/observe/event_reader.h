// Reads a metrics file of millions of lines, which its run may still be writing.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "observe/events.h"

namespace trainer {

/// Hands over the events that have one of `names`, in order, with their numbers and strings. A line
/// that is no event, as a torn one, is skipped. Throws a Refusal if the file cannot be read.
void read_events(const std::filesystem::path& file, std::span<const std::string_view> names,
                 const std::function<void(const Event&)>& take);

}  // namespace trainer
