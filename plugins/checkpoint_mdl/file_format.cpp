#include "file_format.h"

#include <array>
#include <charconv>
#include <ctime>
#include <format>

#include <trainer/sdk/checkpoint/slabs.h>

#include "index_file.h"
#include "modelzoo/layout.h"
#include "seal.h"
#include "shards.h"
#include "writer.h"

namespace trainer::mdl {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "checkpoint_";
constexpr std::string_view extension = ".mdl";
constexpr const char* stamp_pattern = "_%Y%m%d_%H%M%S";

std::string stamp_of(const std::tm& time) {
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), stamp_pattern, &time)};
}

/// A date that does not exist, such as 30 February, would come back as another.
bool is_stamp(const std::string& text) {
  std::tm time{};
  if (::strptime(text.c_str(), stamp_pattern, &time) == nullptr) {
    return false;
  }
  ::timegm(&time);
  return stamp_of(time) == text;
}

}  // namespace

void FileFormat::declare_options(Options& options) {
  sdk::ReadLimits::declare_options(options);
  options
      .declare("follow_links", OptionType::boolean,
               "Follow a .mdl file's links to tensors in other files")
      .by_default(false)
      .also_for(OptionUse::reading)
      .on_resume(OnResume::harmless);
}

FileFormat::FileFormat(const Options& options)
    : reading_{.limits = sdk::ReadLimits::from(options),
               .follows_links = options.boolean("follow_links")} {}

std::string FileFormat::name_for(int64_t step) const {
  return std::format("{}{}{}", prefix, step, extension);
}

std::optional<std::string> FileFormat::other_name_for(int64_t step, int taken) const {
  const std::time_t now = std::time(nullptr) + taken;
  std::tm local{};
  ::localtime_r(&now, &local);
  return std::format("{}{}{}{}", prefix, step, stamp_of(local), extension);
}

std::optional<int64_t> FileFormat::step_in(std::string_view name) const {
  if (!name.starts_with(prefix) || !name.ends_with(extension)) {
    return std::nullopt;
  }
  name.remove_prefix(prefix.size());
  name.remove_suffix(extension.size());
  int64_t step = 0;
  const auto [rest, failure] = std::from_chars(name.begin(), name.end(), step);
  const std::string stamp(rest, name.end());
  const bool is_valid =
      failure == std::errc() && !name.starts_with('-') && (stamp.empty() || is_stamp(stamp));
  return is_valid ? std::optional(step) : std::nullopt;
}

bool FileFormat::is_checkpoint(const fs::path& path) const {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

void FileFormat::note_folder(const fs::path& folder, const std::vector<fs::path>& checkpoints,
                             bool is_of_a_run) const {
  update_index(folder, checkpoints, is_of_a_run);
}

void FileFormat::write(const sdk::Share& share, const fs::path& path, sdk::Team& team) const {
  write_shares(share, path, team);
}

void FileFormat::copy(CheckpointReader& source, const fs::path& path) const {
  const auto supply = [&](const StoredArray& array, const Sink& sink) {
    sdk::read_in_slabs(source, array, [&](const Slice&, auto elements) { sink(elements); });
  };
  write_mdl({.arrays = source.arrays(), .scalars = source.scalars(), .facts = source.facts()},
            supply, path, sdk::Caching::avoid);
}

std::unique_ptr<CheckpointReader> FileFormat::in_layout(CheckpointReader& ours,
                                                        std::string_view /*layout*/) const {
  return modelzoo::from_ours(ours);
}

std::unique_ptr<CheckpointReader> FileFormat::open(const fs::path& path) const {
  return is_checkpoint(path) ? open_file(path, step_in(path.filename().string()), reading_)
                             : nullptr;
}

std::optional<double> FileFormat::written_at(const fs::path& path) const {
  try {
    const std::optional<Seal> seal = Seal::read(sdk::File::open(path));
    return seal ? std::optional(seal->written_at) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // Opening it says why.
  }
}

bool FileFormat::is_rewritten(const fs::path& path) const {
  return !Seal::ends(sdk::File::open(path));
}

}  // namespace trainer::mdl
