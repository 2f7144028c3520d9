#include <algorithm>
#include <array>
#include <format>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/staging.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/text.h>

#include "bookkeeping.h"
#include "checked_store.h"
#include "chunk_plan.h"
#include "file_store.h"
#include "ocdbt.h"
#include "seal.h"
#include "tree.h"
#include "tree_metadata.h"
#include "zarr.h"
#include "zarr_writer.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_store(const StatePath& path, std::string_view reason) {
  throw Error(
      std::format("Orbax cannot store {}: {}; change the program or plugin that owns this state",
                  describe(path), reason));
}

/// Without OCDBT, an array is a folder beside these files, so it cannot have their names.
constexpr std::array<std::string_view, 8> taken_names{
    ".",       "..",           TreeMetadata::file, strings_file,
    Seal::key, checksums_file, commit_file,        ocdbt::manifest_name};

void check_paths(const TreeMetadata& metadata) {
  std::vector<StatePath> paths;
  paths.reserve(metadata.leaves.size() + metadata.empty_leaves.size());
  for (const Leaf& leaf : metadata.leaves) {
    paths.push_back(leaf.path);
  }
  for (const auto& [path, type] : metadata.empty_leaves) {
    paths.push_back(path);
  }
  std::set<std::string> names(taken_names.begin(), taken_names.end());
  std::set<StatePath> branches;
  for (const StatePath& path : paths) {
    StatePath branch;
    for (const std::string& key : path) {
      // Names serve as file paths and as JSON pointers.
      if (key.empty() || key.find_first_of("/~\0", 0, 3) != std::string::npos ||
          sdk::find_invalid_utf8(key)) {
        cannot_store(path, "a key must be UTF-8 text without / or ~, and not empty");
      }
      branches.insert(branch);
      branch.push_back(key);
    }
    if (path.empty() || !names.insert(leaf_name(path)).second) {
      cannot_store(path, "its keys, joined by dots, do not give a name of its own");
    }
  }
  for (const StatePath& path : paths) {
    if (branches.contains(path)) {
      cannot_store(path, "it is both a value and the parent of others");
    }
  }
}

/// One worker's part in writing a tree. Call in this order.
class TreeWriter {
 public:
  TreeWriter(fs::path folder, const Variant& variant, sdk::Team& team, sdk::Caching caching)
      : folder_(std::move(folder)),
        variant_(variant),
        team_(&team),
        store_(variant.use_ocdbt ? ocdbt::create(folder_, team, caching)
                                 : file_store::create(folder_, team),
               variant),
        plan_(variant) {}

  /// Rank 0 writes the documents that list the leaves, and the scalars. The others pass nothing.
  void write_outline(const std::map<StatePath, sdk::Tiling>& arrays, const StateScalars& scalars,
                     const CheckpointFacts& facts) {
    if (team_->leads()) {
      write_documents(arrays, scalars, facts);
      for (const auto& [path, value] : scalars) {
        write_scalar(path, value);
      }
      for (const auto& [path, tiling] : arrays) {
        zarr::write_metadata(store_, plan_.add(leaf_name(path), tiling));
      }
    }
    plan_ = zarr::ChunkPlan::parse(team_->broadcast(plan_.to_bytes()), variant_);
  }

  zarr::Array array_for(const StatePath& path, DType dtype, const Shape& shape) const {
    return plan_.array_for(leaf_name(path), dtype, shape);
  }

  void write_shards(std::span<const zarr::Shard> shards) {
    zarr::write_shards(store_, shards, plan_, *team_);
  }

  void finish() {
    const std::string checksums = store_.gather_checksums(*team_);
    if (team_->leads()) {
      if (!checksums.empty()) {
        write_sealed(checksums_file, checksums);
      }
      store_.put(std::string(Seal::key), seal_.to_json(!variant_.use_ocdbt));
    }
    store_.finish();
  }

 private:
  void write_sealed(std::string_view name, const std::string& text) {
    sdk::write_file(folder_ / name, text);
    seal_.crc32c.emplace(name, sdk::crc32c(text));
  }

  void write_documents(const std::map<StatePath, sdk::Tiling>& arrays, const StateScalars& scalars,
                       const CheckpointFacts& facts) {
    TreeMetadata metadata{.empty_leaves = facts.empty_leaves,
                          .lists = facts.lists,
                          .options = facts.options,
                          .use_ocdbt = variant_.use_ocdbt,
                          .use_zarr3 = variant_.use_zarr3,
                          .every_chunk_stored = true,
                          .has_seal_file = !variant_.use_ocdbt};
    Strings strings;
    for (const auto& [path, tiling] : arrays) {
      metadata.leaves.push_back({path, Leaf::Type::array});
    }
    for (const auto& [path, value] : scalars) {
      const bool is_string = value.holds<std::string>();
      metadata.leaves.push_back({path, is_string ? Leaf::Type::string : Leaf::Type::scalar});
      if (is_string) {
        strings[leaf_name(path)] = value.string();
        if (sdk::find_invalid_utf8(value.string())) {
          metadata.raw_strings[leaf_name(path)] = value.string();
        }
      }
    }
    check_paths(metadata);
    sdk::create_folders(folder_, sdk::Synced::later);
    write_sealed(TreeMetadata::file, metadata.to_json());
    if (!strings.empty()) {
      write_sealed(strings_file, strings_to_json(strings));
    }
  }

  template <class T>
  void write_number(const StatePath& path, DType dtype, T value) {
    const zarr::Array array = zarr::to_write(leaf_name(path), dtype, {}, {}, variant_);
    zarr::write_metadata(store_, array);
    zarr::write_chunk(store_, array, array.chunk_key({}), std::as_bytes(std::span(&value, 1)));
  }

  void write_scalar(const StatePath& path, const Value& value) {
    if (value.holds<bool>()) {
      write_number(path, DType::boolean, value.boolean());
    } else if (value.holds<int64_t>()) {
      write_number(path, DType::int64, value.integer());
    } else if (value.holds<double>()) {
      write_number(path, DType::float64, value.real());
    } else if (!value.holds<std::string>()) {
      cannot_store(path, "a scalar must be a boolean, an integer, a float or a string");
    }
  }

  fs::path folder_;
  Variant variant_;
  sdk::Team* team_;
  CheckedWriter store_;
  zarr::ChunkPlan plan_;
  Seal seal_;
};

Shape block_of(const StoredArray& array) {
  return array.block.empty() ? array.shape : array.block;
}

/// Chunks follow the cuts of a tiling, so none will cross from one block into another.
sdk::Tiling tiling_by_blocks(const StoredArray& array) {
  const Slice whole = Slice::whole(array.shape);
  std::vector<sdk::Tiling::Piece> pieces;
  sdk::for_each_cell(whole, whole.start, block_of(array), [&](const Shape&, const Slice& box) {
    pieces.push_back({0, sdk::overlap(box, whole)});
  });
  return {array, pieces};
}

}  // namespace

void write_tree(const sdk::Share& share, const fs::path& folder, const Variant& variant,
                sdk::Team& team) {
  TreeWriter writer(folder, variant, team, share.caching);
  writer.write_outline(share.layout, share.state.scalars, {});
  std::vector<zarr::Shard> shards;
  shards.reserve(share.state.arrays.size());
  for (const StateArray& array : share.state.arrays) {
    shards.push_back({writer.array_for(array.path, array.dtype, array.shape), array.slice,
                      sdk::bytes_of(array)});
  }
  writer.write_shards(shards);
  writer.finish();
}

void copy_tree(CheckpointReader& source, const fs::path& folder, const Variant& variant) {
  constexpr size_t slab_bytes = size_t{64} << 20U;
  std::map<StatePath, sdk::Tiling> tilings;
  for (const StoredArray& stored : source.arrays()) {
    tilings.emplace(stored.path, tiling_by_blocks(stored));
  }
  sdk::Team alone;
  TreeWriter writer(folder, variant, alone, sdk::Caching::avoid);
  writer.write_outline(tilings, source.scalars(), source.facts());
  std::vector<std::byte> elements;
  for (const StoredArray& stored : source.arrays()) {
    const zarr::Array array = writer.array_for(stored.path, stored.dtype, stored.shape);
    const Slice whole = Slice::whole(stored.shape);
    const Shape slab =
        sdk::slab_shape(array.chunk_shape, block_of(stored), slab_bytes / size_of(stored.dtype));
    sdk::for_each_cell(whole, whole.start, slab, [&](const Shape&, const Slice& cell) {
      const Slice box = sdk::overlap(cell, whole);
      elements.resize(sdk::size_of(box, stored.dtype));
      source.read(stored.path, box, elements);
      writer.write_shards(std::array{zarr::Shard{array, box, elements}});
    });
  }
  writer.finish();
}

}  // namespace trainer::orbax
