// A checkpoint is a folder with a file for each worker. Only the format is written here: the SDK
// decides when to save, saves in the background, commits safely and removes old checkpoints.
#include <charconv>
#include <map>
#include <string>

#include <trainer/api/plugin.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/notes.h>
#include <trainer/sdk/checkpoint/persistent_checkpointer.h>
#include <trainer/sdk/checkpoint/reading.h>
#include <trainer/sdk/checkpoint/slabs.h>

namespace {

using namespace trainer;
namespace fs = std::filesystem;

constexpr uint64_t format_version = 1;

fs::path file_of(const fs::path& checkpoint, uint64_t rank) {
  return checkpoint / (std::to_string(rank) + ".my_plugin");
}

std::string header(uint64_t workers, const StateScalars& scalars) {
  std::string bytes;
  sdk::put_varint(bytes, format_version);
  sdk::put_varint(bytes, workers);
  sdk::put_scalars(bytes, scalars);
  return bytes;
}

void put_piece(std::string& bytes, const StoredArray& array, const Slice& slice,
               const void* elements) {
  sdk::put_path(bytes, array.path);
  sdk::put_text(bytes, name_of(array.dtype));
  sdk::put_numbers(bytes, array.shape);
  sdk::put_slice(bytes, slice);
  sdk::put_text(bytes, {static_cast<const char*>(elements), sdk::size_of(slice, array.dtype)});
}

// To stay short, it holds the whole checkpoint in memory.
class Reader final : public CheckpointReader {
 public:
  explicit Reader(const fs::path& checkpoint) : checkpoint_(checkpoint) {
    try {
      const uint64_t workers = load(file_of(checkpoint, 0));
      for (uint64_t rank = 1; rank < workers; ++rank) {
        load(file_of(checkpoint, rank));
      }
    } catch (const sdk::FileError& error) {
      sdk::throw_read_failure(error);
    }
    for (const auto& [path, entry] : entries_) {
      arrays_.push_back(entry.array);
    }
    if (scalars_.contains({"step"})) {
      facts_.step = scalars_.at({"step"}).integer();
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }

  // The state may be sharded differently now than when it was saved.
  void read_all(std::span<const ArrayRead> reads) override {
    for (const ArrayRead& read : reads) {
      const auto found = entries_.find(read.path);
      sdk::check_read(read, found == entries_.end() ? nullptr : &found->second.array, checkpoint_);
      for (const auto& [slice, elements] : found->second.pieces) {
        sdk::copy_overlap(slice, sdk::bytes_of(elements), read.slice, read.destination,
                          found->second.array.dtype);
      }
    }
  }

 private:
  struct Entry {
    StoredArray array;
    std::vector<std::pair<Slice, std::string>> pieces;
  };

  /// Returns the number of workers.
  uint64_t load(const fs::path& file) {
    const std::string bytes = sdk::read_file(file, SIZE_MAX);
    sdk::ByteReader rest(sdk::without_crc(bytes, file.native()), file.native());
    if (rest.varint() != format_version) {
      throw Refusal(file.string() + " is of a later version; upgrade the plugin");
    }
    const uint64_t workers = rest.varint();
    scalars_.merge(sdk::take_scalars(rest));
    while (!rest.rest().empty()) {
      const StatePath path = sdk::take_path(rest);
      const std::optional<DType> dtype = dtype_named(rest.text());
      const StoredArray array{path, dtype.value_or(DType::uint8), rest.numbers()};
      const Slice slice = sdk::take_slice(rest);
      const std::string_view elements = rest.text();
      Entry& entry = entries_.try_emplace(path, Entry{array}).first->second;
      if (dtype != entry.array.dtype || !sdk::lies_within(slice, entry.array.shape) ||
          elements.size() != sdk::size_of(slice, entry.array.dtype)) {
        sdk::damaged(file.native(), "a piece of " + describe(path) + " does not fit");
      }
      entry.pieces.emplace_back(slice, elements);
    }
    return workers;
  }

  fs::path checkpoint_;
  std::map<StatePath, Entry> entries_;
  std::vector<StoredArray> arrays_;
  StateScalars scalars_;
  CheckpointFacts facts_{.format = "my_plugin", .has_checksums = true};
};

// It reaches the disk through the SDK's functions, so the conformance kit can make each call fail.
class Format final : public sdk::CheckpointFormat {
 public:
  std::string name_for(int64_t step) const override { return "step-" + std::to_string(step); }
  std::string_view unfinished_suffix() const override { return ".unfinished"; }
  std::optional<int64_t> step_in(std::string_view name) const override {
    int64_t step = 0;
    std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), step);
    return step >= 0 && name == name_for(step) ? std::optional(step) : std::nullopt;
  }
  bool is_checkpoint(const fs::path& path) const override { return fs::is_directory(path); }

  void write(const sdk::Share& share, const fs::path& path, sdk::Team& team) const override {
    if (team.leads()) {
      sdk::create_folders(path);
    }
    team.meet();
    std::string bytes = header(team.workers(), share.state.scalars);
    for (const StateArray& array : share.state.arrays) {
      put_piece(bytes, {array.path, array.dtype, array.shape}, array.slice, array.data);
    }
    sdk::write_file(file_of(path, team.rank()), sdk::with_crc(std::move(bytes)));
  }

  void copy(CheckpointReader& source, const fs::path& path) const override {
    std::string bytes = header(1, source.scalars());
    for (const StoredArray& array : source.arrays()) {
      sdk::read_in_slabs(source, array,
                         [&](const Slice& slab, std::span<const std::byte> elements) {
                           put_piece(bytes, array, slab, elements.data());
                         });
    }
    sdk::create_folders(path);
    sdk::write_file(file_of(path, 0), sdk::with_crc(std::move(bytes)));
  }

  std::unique_ptr<CheckpointReader> open(const fs::path& path) const override {
    return sdk::is_present(file_of(path, 0)) ? std::make_unique<Reader>(path) : nullptr;
  }
  std::optional<double> written_at(const fs::path& /*path*/) const override { return std::nullopt; }
};

class MyPlugin final : public sdk::PersistentCheckpointer {
 public:
  explicit MyPlugin(Options& options)
      : PersistentCheckpointer(options, std::make_unique<Format>()) {}
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "One file with a checksum for each worker");
}
