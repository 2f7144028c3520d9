#include "loader/plugin_stamp.h"

#include <algorithm>
#include <array>
#include <format>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/stamp.h>
#include <trainer/sdk/io/spelling.h>

#include "loader/elf_section.h"

namespace trainer {
namespace {

using StampLines = std::map<std::string, std::string>;

StampLines parse_lines(std::string_view text) {
  StampLines lines;
  for (const std::string& line : sdk::split(text.substr(0, text.find('\0')), '\n')) {
    if (const size_t equals = line.find('='); equals != std::string::npos) {
      lines.emplace(line.substr(0, equals), line.substr(equals + 1));
    }
  }
  return lines;
}

std::optional<ComponentName> parse_component(std::string_view text) {
  for (int index = 0; index < kinds_of_plugin; ++index) {
    const auto kind = static_cast<Kind>(index);
    const std::string prefix = std::string(name_of(kind)) + ':';
    if (text.starts_with(prefix) && text != prefix) {
      return ComponentName{kind, sdk::lower_case(text.substr(prefix.size()))};
    }
  }
  return std::nullopt;
}

std::string find_incompatibility(StampLines& plugin) {
  if (!plugin.contains("components")) {
    throw Refusal("its stamp is damaged; build or copy it again");
  }
  const HostVersions versions = host_versions();
  if (const std::string& headers = plugin["headers"]; headers != versions.headers) {
    return std::format(
        "it was built for other headers ({}) than this program's ({}); rebuild the plugin against "
        "this program's SDK",
        headers.empty() ? "those of an earlier release" : headers, versions.headers);
  }
  static constexpr std::array<std::pair<const char*, std::string_view>, 4> must_match{{
      {"libtorch", "LibTorch "},
      {"standard_library", ""},
      {"cxx11_abi", "_GLIBCXX_USE_CXX11_ABI="},
      {"debug_containers", "_GLIBCXX_DEBUG="},
  }};
  StampLines host = parse_lines(TRAINER_STAMP_TOOLCHAIN);
  // A plugin that stamps no LibTorch version uses none.
  host["libtorch"] = plugin["libtorch"].empty() ? "" : versions.libtorch;
  for (const auto& [key, label] : must_match) {
    if (plugin[key] != host[key]) {
      return std::format(
          "it was built with {0}{1} (compiler {3}) and this program with {0}{2} (compiler {4}); "
          "rebuild the plugin against this program's SDK",
          label, plugin[key], host[key], plugin["compiler"], host["compiler"]);
    }
  }
  return "";
}

}  // namespace

std::string ComponentName::describe() const {
  return std::string(name_of(kind)) + ':' + name;
}

PluginStamp read_stamp(const std::filesystem::path& file) {
  const std::optional<std::string> text = read_elf_section(file, TRAINER_STAMP_SECTION);
  if (!text) {
    throw Refusal("it has no plugin stamp; build it with trainer_add_plugin");
  }
  StampLines lines = parse_lines(*text);
  PluginStamp stamp{.incompatibility = find_incompatibility(lines), .version = lines["version"]};
  for (const std::string& item : sdk::split(lines["components"], ' ')) {
    if (std::optional<ComponentName> component = parse_component(item)) {
      stamp.components.push_back(std::move(*component));
    } else if (stamp.incompatibility.empty()) {
      stamp.incompatibility =
          std::format("its stamp lists \"{}\" where a component's KIND:NAME should be", item);
    }
  }
  std::ranges::sort(stamp.components);
  return stamp;
}

}  // namespace trainer
