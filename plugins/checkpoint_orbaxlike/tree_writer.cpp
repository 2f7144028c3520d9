#include <format>
#include <set>
#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/staging.h>
#include <trainer/sdk/io/checksum.h>

#include "chunk_plan.h"
#include "ocdbt.h"
#include "tree.h"
#include "tree_metadata.h"
#include "zarr.h"
#include "zarr_writer.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_store(const StatePath& path, std::string_view reason) {
  throw Error(std::format("Orbax cannot store {}: {}; change the plugin that owns this state",
                          describe(path), reason));
}

void check_paths(const std::vector<Leaf>& leaves) {
  std::set<std::string> names;
  std::set<StatePath> branches;
  for (const Leaf& leaf : leaves) {
    StatePath branch;
    for (const std::string& key : leaf.path) {
      // Names serve as file paths and as JSON pointers.
      if (key.empty() || key.find_first_of("/~") != std::string::npos || !is_utf8(key)) {
        cannot_store(leaf.path, "a key must be UTF-8 text without / or ~, and not empty");
      }
      branches.insert(branch);
      branch.push_back(key);
    }
    if (leaf.path.empty() || !names.insert(leaf_name(leaf.path)).second) {
      cannot_store(leaf.path, "its keys, joined by dots, do not give a name of its own");
    }
  }
  for (const Leaf& leaf : leaves) {
    if (branches.contains(leaf.path)) {
      cannot_store(leaf.path, "it is both a value and the parent of others");
    }
  }
}

template <class T>
void write_number(StoreWriter& store, const StatePath& path, DType dtype, T value) {
  const zarr::Array array{.name = leaf_name(path), .dtype = dtype};
  zarr::write_metadata(store, array);
  zarr::write_chunk(store, array.chunk_key({}), std::as_bytes(std::span(&value, 1)), sizeof(T));
}

void write_scalar(StoreWriter& store, const StatePath& path, const Value& value) {
  if (value.holds<bool>()) {
    write_number(store, path, DType::boolean, value.boolean());
  } else if (value.holds<int64_t>()) {
    write_number(store, path, DType::int64, value.integer());
  } else if (value.holds<double>()) {
    write_number(store, path, DType::float64, value.real());
  } else if (!value.holds<std::string>()) {
    cannot_store(path, "a scalar must be a boolean, an integer, a real or a string");
  }
}

/// Writes the documents that list the leaves, and the scalars.
void write_outline(StoreWriter& store, const sdk::Share& share, const fs::path& folder) {
  TreeMetadata metadata{.use_ocdbt = true, .use_zarr3 = true, .every_chunk_stored = true};
  Strings strings;
  for (const auto& [path, tiling] : share.layout) {
    metadata.leaves.push_back({path, Leaf::Type::array});
  }
  for (const auto& [path, value] : share.state.scalars) {
    const bool is_string = value.holds<std::string>();
    metadata.leaves.push_back({path, is_string ? Leaf::Type::string : Leaf::Type::scalar});
    if (is_string) {
      strings[leaf_name(path)] = value.string();
      if (!is_utf8(value.string())) {
        metadata.raw_strings[leaf_name(path)] = value.string();
      }
    }
  }
  check_paths(metadata.leaves);

  for (const auto& [path, value] : share.state.scalars) {
    write_scalar(store, path, value);
  }
  Seal seal;
  const auto write_sealed = [&](std::string_view name, const std::string& text) {
    sdk::write_file(folder / name, text);
    seal.crc32c.emplace(name, sdk::crc32c(text));
  };
  sdk::create_folders(folder);
  write_sealed(TreeMetadata::file, metadata.to_json());
  if (!strings.empty()) {
    write_sealed(strings_file, strings_to_json(strings));
  }
  store.put(std::string(Seal::key), seal.to_json());
}

}  // namespace

void write_tree(const sdk::Share& share, const fs::path& folder, sdk::Team& team) {
  const std::unique_ptr<StoreWriter> store = ocdbt::create(folder, team);
  zarr::ChunkPlan plan;
  if (team.leads()) {
    write_outline(*store, share, folder);
    for (const auto& [path, tiling] : share.layout) {
      zarr::write_metadata(*store, plan.add(leaf_name(path), tiling));
    }
  }
  plan = zarr::ChunkPlan::parse(team.broadcast(plan.to_bytes()));

  std::vector<zarr::Shard> shards;
  shards.reserve(share.state.arrays.size());
  for (const StateArray& array : share.state.arrays) {
    shards.push_back({plan.array_for(leaf_name(array.path), array.dtype, array.shape), array.slice,
                      sdk::bytes_of(array)});
  }
  zarr::write_shards(*store, shards, plan, team);
  store->finish();
}

}  // namespace trainer::orbax
