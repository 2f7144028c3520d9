#include "state/same_everywhere.h"

#include <algorithm>
#include <format>
#include <map>

#include <trainer/api/error.h>

#include "net/sockets.h"

namespace trainer {
namespace {

std::map<std::string, std::string> shared_options(const std::string& toml,
                                                  const Configuration& configuration) {
  // The paths among these may differ because what they lead to is compared.
  std::vector<std::string> own_keys = configuration.per_host_keys();
  own_keys.insert(own_keys.end(), {"run.dir", "run.threads", "run.time_limit_seconds",
                                   "run.stop_signals", "run.grace_seconds", "run.init_from",
                                   "log.every", "log.level", "mesh.timeout_seconds"});
  std::map<std::string, std::string> options;
  for (const Setting& setting : parse_settings(toml, "a worker's configuration", {})) {
    if (!setting.value.empty() && std::ranges::count(own_keys, setting.key) == 0) {
      options[setting.key] = setting.value.to_toml();
    }
  }
  return options;
}

}  // namespace

std::string from_rank_0(World& world, std::string_view key, const std::string& value) {
  return world.exchange(key, world.rank() == 0 ? value : "").front();
}

void require_same_options(World& world, const Configuration& configuration) {
  const std::string toml = configuration.to_toml();
  if (const std::string first = from_rank_0(world, "options", toml); first != toml) {
    auto here = shared_options(toml, configuration);
    auto there = shared_options(first, configuration);
    for (const auto& [key, value] : there) {
      here.try_emplace(key, "unset");
    }
    std::string lines;
    for (const auto& [key, value] : here) {
      if (const std::string& other = there.try_emplace(key, "unset").first->second;
          other != value) {
        lines += std::format("  {} is {} here, and {} on rank 0\n", key, value, other);
      }
    }
    if (!lines.empty()) {
      throw Refusal(std::format(
          "the options on {} are not those of rank 0:\n{}Give every host the same, and state those "
          "that `auto` resolves differently",
          host_name(), lines));
    }
  }
  // No worker may act on its options before every worker has checked its own.
  world.exchange("options checked", "");
}

void require_same_files(World& world, std::string_view what, const std::string& seen) {
  if (const std::string first = from_rank_0(world, what, seen); first != seen) {
    throw Refusal(std::format(
        "the hosts do not see the same {}: {} has {}, and rank 0 has {}. Put the files on a file "
        "system that all hosts share",
        what, host_name(), seen, first));
  }
}

}  // namespace trainer
