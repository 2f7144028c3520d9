#include "bookkeeping.h"

#include <format>
#include <string>

#include <trainer/api/log.h>
#include <trainer/sdk/io/checksum.h>

#include "json.h"
#include "store.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::system_clock;

constexpr std::string_view signature = "Committed by trainer.";

int64_t unix_nanoseconds(Clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

/// Orbax accepts any text here. Two copies of this one and the metadata show which of the three
/// files is damaged.
std::string commit_text(std::string_view metadata) {
  return std::format("{} The crc32c of {} is {:08x}.\n", signature, step_metadata_file,
                     sdk::crc32c(metadata));
}

/// Empty if the file cannot be read.
std::string text_of(const fs::path& folder, std::string_view name) {
  constexpr size_t largest = size_t{1} << 20U;
  try {
    return Blob::of_file(folder, name).read_all(largest);
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

void write_bookkeeping(const fs::path& step, Clock::time_point began) {
  const std::string metadata =
      std::format(R"({{"item_handlers": {{"{}": "orbax.checkpoint._src.handlers.)"
                  R"(pytree_checkpoint_handler.PyTreeCheckpointHandler"}}, "metrics": {{}}, )"
                  R"("performance_metrics": {{}}, "init_timestamp_nsecs": {}, )"
                  R"("commit_timestamp_nsecs": {}, "custom_metadata": {{}}}})",
                  our_item, unix_nanoseconds(began), unix_nanoseconds(Clock::now()));
  sdk::write_file(step / step_metadata_file, metadata);
  for (const fs::path& folder : {step / our_item, step}) {
    sdk::write_file(folder / commit_file, commit_text(metadata));
  }
}

void check_bookkeeping(const fs::path& step) {
  const std::string expected = commit_text(text_of(step, step_metadata_file));
  const std::string in_step = text_of(step, commit_file);
  const std::string in_item = text_of(step / our_item, commit_file);
  const bool ours = in_step.starts_with(signature) || in_item.starts_with(signature);
  if (!ours || (in_step == expected && in_item == expected)) {
    return;
  }
  const fs::path file = in_step == expected   ? step / our_item / commit_file
                        : in_item == expected ? step / commit_file
                                              : step / step_metadata_file;
  log::warning(std::format("{} is damaged; it holds none of the state, but Orbax may need it",
                           file.string()));
}

std::optional<double> commit_time(const fs::path& step) {
  try {
    return read_json(text_of(step, step_metadata_file), step_metadata_file, [](const Json& json) {
      return json.at("commit_timestamp_nsecs").get<double>() * 1e-9;
    });
  } catch (const Damage&) {
    return std::nullopt;
  }
}

}  // namespace trainer::orbax
