#include "observe/event_reader.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <optional>
#include <string>

#include <simdjson.h>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>

namespace trainer {

// This is here, and not in events.cpp, so that only one file compiles simdjson.h.
std::optional<Event> Event::parse(std::string_view line) {
  thread_local simdjson::dom::parser parser;  // It keeps its buffers from line to line.
  simdjson::dom::object object;
  if (parser.parse(line.data(), line.size()).get(object) != simdjson::SUCCESS) {
    return std::nullopt;
  }
  Event event;
  event.fields_.reserve(object.size());
  for (const auto [name, value] : object) {
    if (value.is_string()) {
      event.fields_.emplace_back(name, value.get_string().value());
    } else if (value.is_int64()) {
      event.fields_.emplace_back(name, value.get_int64().value());
    } else if (value.is_number()) {
      event.fields_.emplace_back(name, value.get_double().value());
    } else if (value.is_bool()) {
      event.fields_.emplace_back(name, value.get_bool().value());
    }
  }
  const bool is_event = event["event"].holds<std::string>() && event["step"].holds<int64_t>();
  return is_event ? std::optional(std::move(event)) : std::nullopt;
}

namespace {

/// Streamed, not mapped: a run that starts again shortens the file by its torn line.
void read_lines(const std::filesystem::path& file,
                const std::function<void(std::string_view)>& take) {
  std::ifstream stream(file, std::ios::binary);
  // A torn line may end within a character, which must cost only that line.
  sdk::TextCleaner cleaner(file.string(), sdk::raw_bytes);
  std::optional<bool> is_utf16;
  std::string buffer(1U << 20U, '\0');
  std::string pending;
  while (!stream.eof()) {
    stream.read(buffer.data(), static_cast<std::streamsize>(buffer.size()));
    if (!stream && !stream.eof()) {
      throw Refusal(std::format("cannot read {}: {}; check its permissions", file.string(),
                                sdk::last_system_error().message()));
    }
    std::string block = buffer.substr(0, static_cast<size_t>(stream.gcount()));
    if (!is_utf16) {
      is_utf16 = block.starts_with("\xFF\xFE") || block.starts_with("\xFE\xFF");
    }
    if (!*is_utf16) {
      // A power cut can leave zeros in place of lines, and the cleaner would take those for binary.
      for (size_t at = 0; (at = block.find('\0', at)) != std::string::npos;) {
        block[at] = '\n';
      }
    }
    const size_t searched = pending.size();
    pending += cleaner.clean(block, stream.eof());
    size_t start = 0;
    for (size_t end = pending.find('\n', searched); end != std::string::npos;
         end = pending.find('\n', start)) {
      take(std::string_view(pending).substr(start, end - start));
      start = end + 1;
    }
    pending.erase(0, start);
  }
  take(pending);
}

}  // namespace

void read_events(const std::filesystem::path& file, std::span<const std::string_view> names,
                 const std::function<void(const Event&)>& take) {
  read_lines(file, [&](std::string_view line) {
    const std::optional<Event> event = Event::parse(line);
    if (event && event->step() >= 0 && std::ranges::find(names, event->name()) != names.end()) {
      take(*event);
    }
  });
}

}  // namespace trainer
