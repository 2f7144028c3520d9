#include "observe/event_reader.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>

#include "observe/flat_json.h"

namespace trainer::report {
namespace {

bool looks_like_utf16(std::string_view start) {
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ||
         start.starts_with(std::string_view("{\0", 2)) ||
         start.starts_with(std::string_view("\0{", 2));
}

/// Streamed, not mapped: a run that starts again shortens the file by its torn line.
void read_lines(const std::filesystem::path& file,
                const std::function<void(std::string_view)>& take) {
  std::ifstream stream(file, std::ios::binary);
  sdk::TextCleaner cleaner(file.string());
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
      is_utf16 = looks_like_utf16(block);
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

Value value_named(std::string_view quoted_name, const std::vector<JsonMember>& members) {
  const auto found = std::ranges::find(members, quoted_name, &JsonMember::name);
  return found == members.end() ? Value() : scalar_of(found->value);
}

}  // namespace

void read_events(const std::filesystem::path& file, std::span<const std::string_view> names,
                 const std::function<void(const Event&)>& take) {
  // Adding a field to an event searches those before it.
  constexpr size_t most_fields = 1024;
  std::vector<JsonMember> members;
  read_lines(file, [&](std::string_view line) {
    if (!split_object(line, members)) {
      return;
    }
    const Value name = value_named(R"("event")", members);
    const Value step = value_named(R"("step")", members);
    if (!name.holds<std::string>() || !step.holds<int64_t>() || step.integer() < 0 ||
        std::ranges::find(names, name.string()) == names.end()) {
      return;
    }
    Event event(name.string(), step.integer(), value_named(R"("time")", members));
    members.resize(std::min(members.size(), most_fields));
    for (const JsonMember& member : members) {
      if (member.name.find('\\') == std::string_view::npos) {
        event.with(member.name.substr(1, member.name.size() - 2), scalar_of(member.value));
      } else if (const Value field = scalar_of(member.name); !field.empty()) {
        event.with(field.string(), scalar_of(member.value));
      }
    }
    take(event);
  });
}

}  // namespace trainer::report
