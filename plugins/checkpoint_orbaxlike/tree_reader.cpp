#include <algorithm>
#include <format>
#include <map>
#include <string>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/reading.h>

#include "bytes.h"
#include "checked_store.h"
#include "file_store.h"
#include "maxtext_layout.h"
#include "ocdbt.h"
#include "seal.h"
#include "tree.h"
#include "tree_metadata.h"
#include "zarr_reader.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_document = size_t{64} << 20U;
constexpr size_t largest_checksums = size_t{1} << 30U;

/// Missing chunks take no room on disk, so a forged shape could take days to read.
void check_sparse_size(const zarr::Array& array) {
  constexpr size_t most_bytes = size_t{64} << 30U;
  constexpr int64_t most_chunks = int64_t{1} << 20U;
  const int64_t chunks = element_count(sdk::grid_of(array.shape, array.chunk_shape).extent);
  if (sdk::size_of(Slice::whole(array.shape), array.dtype) > most_bytes || chunks > most_chunks) {
    damaged(array.where,
            std::format("an array that need not store all its chunks has the shape {}, which is "
                        "beyond the limit of {} bytes in {} chunks",
                        describe(array.shape), most_bytes, most_chunks));
  }
}

class TreeReader final : public CheckpointReader {
 public:
  TreeReader(fs::path folder, std::optional<int64_t> label, const FormatOptions& options)
      : folder_(std::move(folder)), options_(options), cache_(options.reading.bytes_in_flight) {
    // The seal comes first, so that damage to the metadata cannot pass for another variant.
    const bool has_manifest = sdk::is_present(folder_ / ocdbt::manifest_name);
    open_store(has_manifest);
    TreeMetadata metadata = read_document(TreeMetadata::file, &TreeMetadata::parse);
    const bool use_ocdbt = metadata.use_ocdbt.value_or(has_manifest);
    if (use_ocdbt != has_manifest) {
      open_store(use_ocdbt);
    }
    if (metadata.has_seal_file) {
      store_->at(std::string(Seal::key));
    }
    if (seal_.crc32c.contains(std::string(checksums_file))) {
      store_ = std::make_unique<CheckedReader>(
          std::move(store_), read_document(checksums_file, &parse_checksums, largest_checksums));
    }
    for (const Leaf& leaf : metadata.leaves) {
      if (leaf.type != Leaf::Type::string) {
        add_array(leaf, metadata);
      }
    }
    add_strings(metadata);
    facts_ = {.format = std::format("Orbax ({}, Zarr {})", use_ocdbt ? "OCDBT" : "plain files",
                                    metadata.use_zarr3 ? 3 : 2),
              .layout = maxtext::is_layout_of(listing_) ? "maxtext" : "",
              .step = stored_step(label),
              .has_checksums = !seal_.crc32c.empty(),
              .scalars_are_arrays = true,
              .empty_leaves = std::move(metadata.empty_leaves),
              .lists = std::move(metadata.lists),
              .options = std::move(metadata.options)};
  }

  const std::vector<StoredArray>& arrays() const override { return listing_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }

  void read_all(std::span<const ArrayRead> reads) override {
    sdk::TaskPool pool(options_.reading.threads, options_.reading.bytes_in_flight);
    for (const ArrayRead& read : reads) {
      zarr::queue_read(*store_, array_for(read), read.slice, read.destination, pool, cache_);
    }
    pool.finish();
  }

  std::unique_ptr<CheckpointReader> translated(const OptionValues& stated) override {
    return facts_.layout.empty() ? nullptr
                                 : maxtext::to_ours(*this, folder_, options_.maxtext, stated);
  }

 private:
  const zarr::Array& array_for(const ArrayRead& read) const {
    const auto found = arrays_.find(read.path);
    if (found == arrays_.end()) {
      sdk::check_read(read, nullptr, folder_);
    }
    const StoredArray form{.dtype = found->second.dtype, .shape = found->second.shape};
    sdk::check_read(read, &form, folder_);
    return found->second;
  }

  void open_store(bool use_ocdbt) {
    store_ = use_ocdbt ? ocdbt::open(folder_) : file_store::open(folder_);
    if (const std::optional<Blob> seal = store_->find(std::string(Seal::key))) {
      seal_ = Seal::parse(seal->read_all(largest_document), seal->where(), !use_ocdbt);
    }
  }

  template <class T>
  T read_document(std::string_view name, T (*parse)(std::string_view, std::string_view),
                  size_t size_limit = largest_document) const {
    Blob file = Blob::of_file(folder_, name);
    if (const auto sealed = seal_.crc32c.find(std::string(name)); sealed != seal_.crc32c.end()) {
      file.crc = sealed->second;
    }
    return parse(file.read_all(size_limit), file.where());
  }

  /// MaxText's leaf is an array, and is one more than the name of its folder.
  std::optional<int64_t> stored_step(std::optional<int64_t> label) const {
    std::optional<int64_t> step;
    if (const auto scalar = scalars_.find({"step"});
        scalar != scalars_.end() && scalar->second.holds<int64_t>()) {
      step = scalar->second.integer();
    } else if (const auto leaf = arrays_.find({"step"});
               leaf != arrays_.end() && leaf->second.shape.empty()) {
      const zarr::Array& array = leaf->second;
      step = array.dtype == DType::int32   ? std::optional<int64_t>(read_number<int32_t>(array))
             : array.dtype == DType::int64 ? std::optional(read_number<int64_t>(array))
                                           : std::nullopt;
    }
    return step >= 0 ? step : label;
  }

  template <class T>
  T read_number(const zarr::Array& array) const {
    T number{};
    zarr::read(*store_, array, {}, std::as_writable_bytes(std::span(&number, 1)));
    return number;
  }

  void add_array(const Leaf& leaf, const TreeMetadata& metadata) {
    if (arrays_.contains(leaf.path) || scalars_.contains(leaf.path)) {
      damaged((folder_ / TreeMetadata::file).string(),
              std::format("it lists {} twice", describe(leaf.path)));
    }
    zarr::Array array = zarr::open(*store_, leaf_name(leaf.path), metadata.use_zarr3);
    array.sparse = array.sparse && !metadata.every_chunk_stored;
    if (array.sparse) {
      check_sparse_size(array);
    }
    const bool is_scalar = leaf.type == Leaf::Type::scalar && array.shape.empty();
    if (is_scalar && array.dtype == DType::boolean) {
      scalars_[leaf.path] = read_number<uint8_t>(array) != 0;
    } else if (is_scalar && array.dtype == DType::int64) {
      scalars_[leaf.path] = read_number<int64_t>(array);
    } else if (is_scalar && array.dtype == DType::float64) {
      scalars_[leaf.path] = read_number<double>(array);
    } else {
      listing_.push_back({leaf.path, array.dtype, array.shape});
      arrays_.emplace(leaf.path, std::move(array));
    }
  }

  void add_strings(const TreeMetadata& metadata) {
    if (std::ranges::count(metadata.leaves, Leaf::Type::string, &Leaf::type) == 0) {
      return;
    }
    Strings strings = metadata.raw_strings;
    strings.merge(read_document(strings_file, &parse_strings));
    for (const Leaf& leaf : metadata.leaves) {
      if (leaf.type == Leaf::Type::string) {
        auto text = strings.extract(leaf_name(leaf.path));
        if (!text) {
          damaged((folder_ / strings_file).string(), "it lacks " + leaf_name(leaf.path));
        }
        scalars_[leaf.path] = std::move(text.mapped());
      }
    }
  }

  fs::path folder_;
  FormatOptions options_;
  zarr::ChunkCache cache_;
  std::unique_ptr<StoreReader> store_;
  /// Empty for a tree that Orbax wrote.
  Seal seal_;
  std::map<StatePath, zarr::Array> arrays_;
  std::vector<StoredArray> listing_;
  StateScalars scalars_;
  CheckpointFacts facts_;
};

}  // namespace

bool is_tree(const fs::path& folder) {
  return sdk::is_present(folder / TreeMetadata::file) ||
         sdk::is_present(folder / ocdbt::manifest_name) || sdk::is_present(folder / Seal::key);
}

std::unique_ptr<CheckpointReader> open_tree(const fs::path& folder, std::optional<int64_t> label,
                                            const FormatOptions& options) {
  return std::make_unique<TreeReader>(folder, label, options);
}

}  // namespace trainer::orbax
