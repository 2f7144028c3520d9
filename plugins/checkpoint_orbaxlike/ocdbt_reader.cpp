#include <algorithm>
#include <format>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "bytes.h"
#include "ocdbt.h"

namespace trainer::orbax::ocdbt {
namespace {

namespace fs = std::filesystem;
using Column = std::vector<uint64_t>;

/// Shared prefixes and shared nodes let a small file describe a vast tree, so what the tree takes
/// in memory is bounded. This is enough for about two million keys.
constexpr uint64_t tree_budget = uint64_t{512} << 20U;
constexpr uint64_t cost_of_a_record = 64;

struct DataFile {
  /// From the database's folder.
  std::string path;
  /// How much of `path` a node in this file puts before the paths of its own table.
  size_t base_length = 0;
};

struct Location {
  size_t file = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

struct Entry {
  std::string key;
  /// For an inline value, that of its node.
  Location location;
  std::optional<std::string> inline_value;
};

struct Index {
  std::vector<DataFile> files;
  /// By key.
  std::vector<Entry> entries;
};

/// The part of `Index::files` that one node added.
struct FileTable {
  size_t first = 0;
  size_t count = 0;
};

/// The lengths that rebuild sorted strings, each from the start of the one before and a suffix.
struct Prefixes {
  Column shared;
  Column suffix;
};

Column read_column(ByteReader& body, uint64_t count) {
  if (count > body.rest().size()) {
    damaged(body.where(), "it is cut short");
  }
  Column column(count);
  std::ranges::generate(column, [&] { return body.varint(); });
  return column;
}

uint64_t read_count(ByteReader& body, uint64_t least) {
  const uint64_t count = body.varint();
  if (count < least || count > most_node_entries) {
    damaged(body.where(), std::format("a table claims {} entries", count));
  }
  return count;
}

Prefixes read_prefixes(ByteReader& body, uint64_t count) {
  Prefixes lengths{.shared = read_column(body, count - 1)};
  lengths.shared.insert(lengths.shared.begin(), 0);
  lengths.suffix = read_column(body, count);
  return lengths;
}

std::vector<Location> read_locations(ByteReader& body, uint64_t count, FileTable table) {
  std::vector<Location> locations;
  const Column files = read_column(body, count);
  for (const uint64_t file : files) {
    if (file >= table.count) {
      damaged(body.where(), "it refers to a file that its table lacks");
    }
    locations.push_back({.file = table.first + file, .offset = body.varint()});
  }
  return locations;
}

class IndexReader {
 public:
  explicit IndexReader(fs::path folder) : folder_(std::move(folder)) {}

  Index read() && {
    const Blob manifest = Blob::of_file(folder_, manifest_name);
    const std::string bytes = unwrap(manifest, manifest_magic);
    ByteReader body(bytes, manifest.where());
    skip_configuration(body);
    const FileTable table = read_file_table(body, "");

    // Only the last version counts.
    const uint64_t versions = read_count(body, 1);
    read_column(body, versions);
    const auto height = static_cast<uint8_t>(body.take(versions).back());
    const uint64_t file = read_column(body, versions).back();
    const uint64_t offset = read_column(body, versions).back();
    const uint64_t length = read_column(body, versions).back();
    constexpr uint64_t no_root = std::numeric_limits<uint64_t>::max();
    if (offset != no_root || length != no_root) {
      if (file >= table.count) {
        damaged(body.where(), "its root is in a file that its table lacks");
      }
      read_node({table.first + file, offset, length}, height, "");
    }
    return std::move(index_);
  }

 private:
  void spend(uint64_t bytes, std::string_view where) {
    if (bytes > budget_) {
      damaged(where, std::format("its tree takes more than the limit of {} bytes", tree_budget));
    }
    budget_ -= bytes;
  }

  /// Checks the envelope of a manifest or a node, and returns its body.
  std::string unwrap(const Blob& blob, std::string_view magic) {
    const std::string stored = blob.read_all(largest_node);
    ByteReader envelope(without_crc(stored, blob.where()), blob.where());
    if (envelope.take(magic.size()) != magic || envelope.fixed<uint64_t>() != stored.size()) {
      damaged(blob.where(), "it lacks the header of an OCDBT manifest or node");
    }
    if (const uint64_t version = envelope.varint(); version != 0) {
      unsupported(blob.where(), std::format("OCDBT version {}", version));
    }
    const uint64_t compression = envelope.varint();
    if (compression > 1) {
      unsupported(blob.where(), std::format("OCDBT compression method {}", compression));
    }
    std::string body = compression == 0
                           ? std::string(envelope.rest())
                           : decompress_zstd(envelope.rest(), largest_node, blob.where());
    // Even the smallest node costs a read, so their number is bounded too.
    constexpr size_t least_cost = 4096;
    spend(std::max({body.size(), stored.size(), least_cost}), blob.where());
    return body;
  }

  static void skip_configuration(ByteReader& body) {
    body.take(database_id_size);
    if (body.varint() != 0) {
      unsupported(body.where(), "numbered manifests");
    }
    body.varint();  // The largest inline value.
    body.varint();  // The largest node.
    body.take(1);   // The arity of the tree of versions.
    if (body.varint() == 1) {
      body.take(sizeof(int32_t));  // The level of zstd.
    }
  }

  /// Each string comes back with `inherited` before it.
  std::vector<std::string> read_strings(ByteReader& body, const Prefixes& lengths,
                                        const std::string& inherited) {
    std::vector<std::string> strings;
    std::string current = inherited;
    for (size_t index = 0; index < lengths.shared.size(); ++index) {
      if (lengths.shared[index] > current.size() - inherited.size()) {
        damaged(body.where(), "a name shares more than the one before it has");
      }
      current.resize(inherited.size() + lengths.shared[index]);
      current += body.take(lengths.suffix[index]);
      if (current.size() > longest_key) {
        damaged(body.where(), std::format("a name has more than {} bytes", longest_key));
      }
      spend(current.size() + cost_of_a_record, body.where());
      strings.push_back(current);
    }
    return strings;
  }

  FileTable read_file_table(ByteReader& body, const std::string& inherited) {
    const FileTable table{.first = index_.files.size(), .count = read_count(body, 0)};
    if (table.count == 0) {
      return table;
    }
    const Prefixes lengths = read_prefixes(body, table.count);
    const Column base_lengths = read_column(body, table.count);
    std::vector<std::string> paths = read_strings(body, lengths, inherited);
    for (size_t index = 0; index < table.count; ++index) {
      if (base_lengths[index] > paths[index].size() - inherited.size()) {
        damaged(body.where(), "a path is shorter than its base");
      }
      index_.files.push_back({std::move(paths[index]), inherited.size() + base_lengths[index]});
    }
    return table;
  }

  void read_node(const Location& location, uint8_t height, const std::string& key_prefix) {
    const DataFile file = index_.files[location.file];
    const Blob blob = Blob::of_file(folder_, file.path).part(location.offset, location.length);
    const std::string bytes = unwrap(blob, node_magic);
    ByteReader body(bytes, blob.where());
    // Heights fall strictly, so the tree has no cycle.
    if (body.fixed<uint8_t>() != height) {
      damaged(body.where(), "a node is not of the height that its parent expects");
    }
    const FileTable table = read_file_table(body, file.path.substr(0, file.base_length));
    const Prefixes lengths = read_prefixes(body, read_count(body, 1));
    if (height == 0) {
      read_values(body, read_strings(body, lengths, key_prefix), table, location);
      return;
    }

    const size_t count = lengths.shared.size();
    const Column passed_on = read_column(body, count);
    const std::vector<std::string> keys = read_strings(body, lengths, key_prefix);
    std::vector<Location> children = read_locations(body, count, table);
    for (size_t index = 0; index < count; ++index) {
      if (passed_on[index] > keys[index].size() - key_prefix.size()) {
        damaged(body.where(), "a key is shorter than the prefix that it passes on");
      }
      children[index].length = body.varint();
      read_node(children[index], static_cast<uint8_t>(height - 1),
                keys[index].substr(0, key_prefix.size() + passed_on[index]));
    }
  }

  void read_values(ByteReader& body, std::vector<std::string> keys, FileTable table,
                   const Location& node) {
    const Column lengths = read_column(body, keys.size());
    const Column indirect = read_column(body, keys.size());
    if (std::ranges::max(indirect) > 1) {
      damaged(body.where(), "a value is neither inline nor in a file");
    }
    const std::vector<Location> locations =
        read_locations(body, static_cast<uint64_t>(std::ranges::count(indirect, 1U)), table);
    auto next_location = locations.begin();
    for (size_t index = 0; index < keys.size(); ++index) {
      if (!index_.entries.empty() && keys[index] <= index_.entries.back().key) {
        damaged(body.where(), "its keys are out of order");
      }
      spend(sizeof(Entry), body.where());
      Entry entry{.key = std::move(keys[index]), .location = node};
      if (indirect[index] == 1) {
        entry.location = *next_location++;
        entry.location.length = lengths[index];
      } else {
        entry.inline_value = body.take(lengths[index]);
      }
      index_.entries.push_back(std::move(entry));
    }
  }

  fs::path folder_;
  Index index_;
  uint64_t budget_ = tree_budget;
};

class Reader final : public StoreReader {
 public:
  explicit Reader(const fs::path& folder) : folder_(folder), index_(IndexReader(folder).read()) {}

  std::optional<Blob> find(const std::string& key) const override {
    const auto entry = std::ranges::lower_bound(index_.entries, key, {}, &Entry::key);
    if (entry == index_.entries.end() || entry->key != key) {
      return std::nullopt;
    }
    const auto& [file, offset, length] = entry->location;
    const std::string& path = index_.files[file].path;
    if (entry->inline_value) {
      return Blob(*entry->inline_value, (folder_ / path).string()).under_key(key);
    }
    return Blob::of_file(folder_, path).under_key(key).part(offset, length);
  }

  std::string where() const override { return (folder_ / manifest_name).string(); }

 private:
  fs::path folder_;
  Index index_;
};

}  // namespace

std::unique_ptr<StoreReader> open(const fs::path& folder) {
  return std::make_unique<Reader>(folder);
}

}  // namespace trainer::orbax::ocdbt
