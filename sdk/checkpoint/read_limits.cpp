#include <trainer/sdk/checkpoint/read_limits.h>

#include <algorithm>

#include <trainer/sdk/system/resources.h>

namespace trainer::sdk {

void ReadLimits::declare_options(Options& options) {
  const auto declare = [&](const char* name, const char* help) -> Option& {
    return options.declare(name, OptionType::integer, help)
        .at_least(1)
        .per_host()
        .also_for(OptionUse::reading)
        .on_resume(OnResume::harmless)
        .per_start();
  };
  declare("read_threads", "The number of chunks that a worker reads at once")
      .at_most(256)
      .by_default_from("one for each core, from 4 to 16");
  declare("read_megabytes", "The memory limit for the chunks that are read at once")
      .at_most(1e9)
      .by_default_from("1000, or an eighth of the free memory if that is less");
}

ReadLimits ReadLimits::from(const Options& options) {
  constexpr size_t megabyte = 1'000'000;
  return {.threads = options.has("read_threads") ? static_cast<int>(options.integer("read_threads"))
                                                 : std::clamp(usable_cores(), 4, 16),
          .bytes_in_flight = options.has("read_megabytes")
                                 ? options.integer("read_megabytes") * megabyte
                                 : std::min(1000 * megabyte, available_memory() / 8)};
}

}  // namespace trainer::sdk
