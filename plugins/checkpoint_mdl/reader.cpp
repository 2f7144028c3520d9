#include "reader.h"

#include <format>
#include <map>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/reading.h>

#include "elements.h"
#include "foreign/foreign.h"
#include "modelzoo/layout.h"
#include "seal.h"

namespace trainer::mdl {
namespace {

namespace fs = std::filesystem;

/// A constant array takes no room in the file, so a forged shape could take days to read.
constexpr uint64_t most_unbacked_bytes = uint64_t{64} << 30U;

class FileReader final : public CheckpointReader {
 public:
  FileReader(sdk::File file, Contents contents, std::optional<int64_t> label,
             const sdk::ReadLimits& limits)
      : path_(file.path()), contents_(std::move(contents)), limits_(limits) {
    files_.emplace("", std::move(file));
    place_arrays();
    const std::optional<int64_t> step = sdk::read_count(*this, {"step"});
    contents_.facts.step = step ? step : label;
    contents_.facts.layout = modelzoo::is_layout_of(*this) ? "modelzoo" : "";
    if (!contents_.warning.empty()) {
      log::warning(contents_.warning);
    }
  }

  const sdk::File& file() const { return files_.at(""); }

  const std::vector<StoredArray>& arrays() const override { return contents_.arrays; }
  const StateScalars& scalars() const override { return contents_.scalars; }
  const CheckpointFacts& facts() const override { return contents_.facts; }

  std::string key_of(const StatePath& path) const override {
    return mdl::key_of(with_other_root(path));
  }

  void read_all(std::span<const ArrayRead> reads) override {
    try {
      sdk::TaskPool pool(limits_.threads, limits_.bytes_in_flight);
      for (const ArrayRead& read : reads) {
        const auto found = placed_.find(read.path);
        sdk::check_read(read, found == placed_.end() ? nullptr : found->second.array, path_);
        found->second.queue_read(read, pool);
      }
      pool.finish();
    } catch (const sdk::FileError& error) {
      sdk::throw_read_failure(error);
    }
  }

  std::unique_ptr<CheckpointReader> translated(const OptionValues& stated) override {
    return facts().layout.empty() ? nullptr : modelzoo::to_ours(*this, path_, stated);
  }

 private:
  void place_arrays() {
    uint64_t unbacked = 0;
    for (size_t index = 0; index < contents_.arrays.size(); ++index) {
      const Storage& storage = contents_.storages[index];
      if (!files_.contains(storage.file)) {
        files_.emplace(storage.file, sdk::File::open(storage.file));
      }
      const PlacedArray placed{&contents_.arrays[index], &storage, &files_.at(storage.file)};
      unbacked += placed.check(placed.file->size());
      if (unbacked > most_unbacked_bytes) {
        sdk::damaged(placed.where(),
                     std::format("its shape {} takes the tensors that repeat their elements beyond "
                                 "the limit of {} bytes",
                                 describe(placed.array->shape), most_unbacked_bytes));
      }
      if (!placed_.emplace(placed.array->path, placed).second) {
        sdk::damaged(placed.where(), "it is listed twice");
      }
    }
  }

  fs::path path_;
  Contents contents_;
  sdk::ReadLimits limits_;
  /// The open files, by Storage::file.
  std::map<std::string, sdk::File> files_;
  std::map<StatePath, PlacedArray> placed_;
};

std::unique_ptr<CheckpointReader> open_sealed(sdk::File file, Seal seal,
                                              std::optional<int64_t> label,
                                              const sdk::ReadLimits& limits) {
  seal.contents.facts.has_checksums = true;
  auto reader = std::make_unique<FileReader>(std::move(file), seal.contents, label, limits);
  seal.check_metadata(reader->file());
  return reader;
}

}  // namespace

std::unique_ptr<CheckpointReader> open_file(const fs::path& path, std::optional<int64_t> label,
                                            const ReadOptions& options) {
  try {
    sdk::File file = sdk::File::open(path);
    if (std::optional<Seal> seal = Seal::read(file)) {
      return open_sealed(std::move(file), *std::move(seal), label, options.limits);
    }
    std::optional<Contents> contents = foreign::survey(file, options.follows_links);
    if (!contents && path.extension() == ".mdl") {
      sdk::damaged(path.string(), "it is neither an HDF5 file nor an archive of torch.save");
    }
    return contents ? std::make_unique<FileReader>(std::move(file), *std::move(contents), label,
                                                   options.limits)
                    : nullptr;
  } catch (const sdk::FileError& error) {
    sdk::throw_read_failure(error);
  }
}

std::unique_ptr<CheckpointReader> open_shard(const fs::path& path) {
  sdk::File file = sdk::File::open(path);
  std::optional<Seal> seal = Seal::read(file);
  if (!seal) {
    sdk::damaged(path.string(), "it is cut short");
  }
  return open_sealed(std::move(file), *std::move(seal), std::nullopt, {.threads = 2});
}

}  // namespace trainer::mdl
