#include <algorithm>
#include <format>
#include <map>
#include <string>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/checksum.h>

#include "bytes.h"
#include "ocdbt.h"
#include "tree.h"
#include "tree_metadata.h"
#include "zarr.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_document = size_t{64} << 20U;

class TreeReader final : public CheckpointReader {
 public:
  explicit TreeReader(fs::path folder) : folder_(std::move(folder)) {
    // The seal comes first, so that damage to the metadata cannot pass for another variant.
    if (sdk::is_present(folder_ / ocdbt::manifest_name)) {
      open_store();
    }
    const TreeMetadata metadata = read_document(TreeMetadata::file, &TreeMetadata::parse);
    const bool use_ocdbt = metadata.use_ocdbt.value_or(store_ != nullptr);
    if (!use_ocdbt || !metadata.use_zarr3) {
      unsupported(folder_.string(), std::format("Zarr {} {} OCDBT", metadata.use_zarr3 ? 3 : 2,
                                                use_ocdbt ? "with" : "without"));
    }
    if (!store_) {
      open_store();  // To report the missing manifest.
    }
    for (const Leaf& leaf : metadata.leaves) {
      if (leaf.type != Leaf::Type::string) {
        add_array(leaf, metadata.every_chunk_stored);
      }
    }
    add_strings(metadata);
  }

  const std::vector<StoredArray>& arrays() const override { return listing_; }
  const StateScalars& scalars() const override { return scalars_; }

  void read(const StatePath& path, const Slice& slice, std::span<std::byte> destination) override {
    const auto found = arrays_.find(path);
    if (found == arrays_.end()) {
      throw Error(std::format("{} has no array {}", folder_.string(), describe(path)));
    }
    const zarr::Array& array = found->second;
    if (!sdk::lies_within(slice, array.shape) ||
        destination.size() !=
            static_cast<size_t>(element_count(slice.extent)) * size_of(array.dtype)) {
      throw Error(std::format("{} in {} is {} {}, so {} at {} cannot be read into {} bytes",
                              describe(path), folder_.string(), name_of(array.dtype),
                              describe(array.shape), describe(slice.extent), describe(slice.start),
                              destination.size()));
    }
    zarr::read(*store_, array, slice, destination);
  }

 private:
  void open_store() {
    store_ = ocdbt::open(folder_);
    if (const std::optional<Blob> seal = store_->find(std::string(Seal::key))) {
      seal_ = Seal::parse(seal->read_all(largest_document), seal->where());
    }
  }

  template <class T>
  T read_document(std::string_view name, T (*parse)(std::string_view, std::string_view)) const {
    const Blob file = Blob::of_file(folder_, name);
    const std::string text = file.read_all(largest_document);
    const auto sealed = seal_.crc32c.find(std::string(name));
    if (sealed != seal_.crc32c.end() && sealed->second != sdk::crc32c(text)) {
      damaged(file.where(), "its checksum does not match");
    }
    return parse(text, file.where());
  }

  template <class T>
  T read_number(const zarr::Array& array) const {
    T number{};
    zarr::read(*store_, array, {}, std::as_writable_bytes(std::span(&number, 1)));
    return number;
  }

  void add_array(const Leaf& leaf, bool every_chunk_stored) {
    if (arrays_.contains(leaf.path) || scalars_.contains(leaf.path)) {
      damaged((folder_ / TreeMetadata::file).string(),
              std::format("it lists {} twice", describe(leaf.path)));
    }
    zarr::Array array = zarr::open(*store_, leaf_name(leaf.path));
    array.sparse = array.sparse && !every_chunk_stored;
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
  std::unique_ptr<StoreReader> store_;
  /// Empty for a tree that Orbax wrote.
  Seal seal_;
  std::map<StatePath, zarr::Array> arrays_;
  std::vector<StoredArray> listing_;
  StateScalars scalars_;
};

}  // namespace

bool is_tree(const fs::path& folder) {
  return sdk::is_present(folder / TreeMetadata::file) ||
         sdk::is_present(folder / ocdbt::manifest_name);
}

std::unique_ptr<CheckpointReader> open_tree(const fs::path& folder) {
  return std::make_unique<TreeReader>(folder);
}

}  // namespace trainer::orbax
