#include "contents.h"

#include <array>
#include <format>
#include <set>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/notes.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::mdl {
namespace {

using sdk::put_text;
using sdk::put_varint;

template <class Items, class Put>
void put_each(std::string& bytes, const Items& items, const Put& put) {
  put_varint(bytes, items.size());
  for (const auto& item : items) {
    put(item);
  }
}

template <class Take>
void take_each(sdk::ByteReader& bytes, const Take& take) {
  for (uint64_t count = bytes.varint(); count > 0; --count) {
    take();
  }
}

void put_storage(std::string& bytes, const Storage& storage) {
  put_varint(bytes, static_cast<uint64_t>(storage.kind));
  put_text(bytes, storage.file);
  put_varint(bytes, storage.offset);
  sdk::put_numbers(bytes, storage.strides);
  sdk::put_numbers(bytes, storage.cell);
  put_each(bytes, storage.chunks, [&](const Storage::Chunk& chunk) {
    put_varint(bytes, chunk.offset);
    put_varint(bytes, chunk.size);
    put_varint(bytes, chunk.is_lz4 ? 1 : 0);
  });
  put_each(bytes, storage.checksums, [&](uint32_t checksum) { sdk::put_fixed(bytes, checksum); });
  put_text(bytes, storage.element);
}

Storage take_storage(sdk::ByteReader& bytes) {
  const uint64_t kind = bytes.varint();
  if (kind > static_cast<uint64_t>(Storage::Kind::constant)) {
    sdk::damaged(bytes.where(), "an array is stored in an unknown way");
  }
  Storage storage{.kind = static_cast<Storage::Kind>(kind),
                  .file = std::string(bytes.text()),
                  .offset = bytes.varint(),
                  .strides = bytes.numbers(),
                  .cell = bytes.numbers()};
  take_each(bytes, [&] {
    storage.chunks.push_back({bytes.varint(), bytes.varint(), bytes.varint() != 0});
  });
  take_each(bytes, [&] { storage.checksums.push_back(bytes.fixed<uint32_t>()); });
  storage.element = bytes.text();
  return storage;
}

StatePath take_leaf_path(sdk::ByteReader& bytes) {
  StatePath path = sdk::take_path(bytes);
  if (path.empty()) {
    sdk::damaged(bytes.where(), "a leaf has no key");
  }
  return path;
}

void put_facts(std::string& bytes, const CheckpointFacts& facts) {
  put_text(bytes, facts.format);
  put_each(bytes, facts.empty_leaves, [&](const auto& leaf) {
    sdk::put_path(bytes, leaf.first);
    put_text(bytes, leaf.second);
  });
  for (const std::set<StatePath>* branches : {&facts.lists, &facts.numbered}) {
    put_each(bytes, *branches, [&](const StatePath& path) { sdk::put_path(bytes, path); });
  }
  StateScalars options;
  for (const auto& [key, value] : facts.options) {
    options[{key}] = value;
  }
  sdk::put_scalars(bytes, options);
}

StateScalars take_scalars(sdk::ByteReader& bytes) {
  StateScalars scalars = sdk::take_scalars(bytes);
  if (scalars.contains({})) {
    sdk::damaged(bytes.where(), "a scalar has no key");
  }
  return scalars;
}

CheckpointFacts take_facts(sdk::ByteReader& bytes) {
  CheckpointFacts facts{.format = std::string(bytes.text())};
  take_each(bytes, [&] {
    std::string& type = facts.empty_leaves[take_leaf_path(bytes)];
    type = bytes.text();
  });
  for (std::set<StatePath>* branches : {&facts.lists, &facts.numbered}) {
    take_each(bytes, [&] { branches->insert(sdk::take_path(bytes)); });
  }
  for (const auto& [path, value] : mdl::take_scalars(bytes)) {
    facts.options[path.front()] = value;
  }
  return facts;
}

}  // namespace

void put_contents(std::string& bytes, const Contents& contents) {
  size_t index = 0;
  put_each(bytes, contents.arrays, [&](const StoredArray& array) {
    sdk::put_path(bytes, array.path);
    put_text(bytes, name_of(array.dtype));
    sdk::put_numbers(bytes, array.shape);
    put_storage(bytes, contents.storages.at(index++));
  });
  sdk::put_scalars(bytes, contents.scalars);
  put_facts(bytes, contents.facts);
  put_text(bytes, contents.warning);
}

Contents take_contents(sdk::ByteReader& bytes) {
  Contents contents;
  take_each(bytes, [&] {
    StatePath path = take_leaf_path(bytes);
    const std::optional<DType> dtype = dtype_named(bytes.text());
    if (!dtype) {
      sdk::damaged(bytes.where(), describe(path) + " has an unknown type");
    }
    contents.arrays.push_back({std::move(path), *dtype, bytes.numbers()});
    contents.storages.push_back(take_storage(bytes));
  });
  contents.scalars = mdl::take_scalars(bytes);
  contents.facts = take_facts(bytes);
  contents.warning = bytes.text();
  return contents;
}

StatePath with_other_root(StatePath path) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> roots{
      {{"step", "global_step"},
       {"scheduler", "lr_scheduler"},
       {"scaler", "grad_scaler"},
       {"data", "dataloader"}}};
  for (const auto& [ours, theirs] : roots) {
    if (!path.empty() && (path.front() == ours || path.front() == theirs)) {
      path.front() = path.front() == ours ? theirs : ours;
    }
  }
  return path;
}

std::string key_of(const StatePath& stored_path) {
  return sdk::join(stored_path, ".");
}

void unsupported(std::string_view where, std::string_view what) {
  throw Refusal(std::format(
      "{} uses {}, which this version cannot read; load it with cerebras.pytorch, and save its "
      "tensors again with the default settings",
      where, what));
}

}  // namespace trainer::mdl
