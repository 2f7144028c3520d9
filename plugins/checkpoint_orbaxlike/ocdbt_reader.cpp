#include <algorithm>
#include <deque>
#include <format>
#include <iterator>
#include <limits>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "bytes.h"
#include "ocdbt.h"

namespace trainer::orbax::ocdbt {
namespace {

namespace fs = std::filesystem;
using Column = std::vector<uint64_t>;

/// Shared prefixes let a small node describe vast keys, so what the nodes from the root to a leaf
/// take in memory is bounded.
constexpr uint64_t branch_budget = uint64_t{512} << 20U;
constexpr uint64_t cost_of_a_record = 64;

struct DataFile {
  /// Relative to the database's folder.
  std::string path;
  /// How much of `path` a node in this file puts before the paths of its own table.
  size_t base_length = 0;
};

struct Location {
  /// An index into the file table of the node or the manifest that holds this reference.
  size_t file = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

/// A value, or the child for the keys from this one to the next.
struct Entry {
  std::string key;
  Location location;
  std::optional<std::string> inline_value;
  /// How much of `key` a child puts before its own keys.
  size_t passed_on = 0;
};

/// The manifest counts as a node whose only child is the root.
struct Node {
  /// The file that it is in.
  std::string path;
  /// 0 for a leaf.
  int height = 0;
  std::vector<DataFile> files;
  /// Sorted by key.
  std::vector<Entry> entries;
  /// What its descendants may take in memory.
  uint64_t budget_left = 0;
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

std::vector<Location> read_locations(ByteReader& body, uint64_t count, size_t files_in_table) {
  std::vector<Location> locations;
  const Column files = read_column(body, count);
  for (const uint64_t file : files) {
    if (file >= files_in_table) {
      damaged(body.where(), "it refers to a file that its table lacks");
    }
    locations.push_back({.file = file, .offset = body.varint()});
  }
  return locations;
}

/// Parses one node.
class NodeParser {
 public:
  NodeParser(std::string path, uint64_t budget)
      : node_{.path = std::move(path), .budget_left = budget} {}

  Node parse_manifest(const Blob& manifest) && {
    const std::string bytes = unwrap(manifest, manifest_magic);
    ByteReader body(bytes, manifest.where());
    skip_configuration(body);
    read_file_table(body, "");

    // Only the last version counts.
    const uint64_t versions = read_count(body, 1);
    read_column(body, versions);
    node_.height = static_cast<uint8_t>(body.take(versions).back()) + 1;
    const uint64_t file = read_column(body, versions).back();
    const uint64_t offset = read_column(body, versions).back();
    const uint64_t length = read_column(body, versions).back();
    constexpr uint64_t no_root = std::numeric_limits<uint64_t>::max();
    if (offset != no_root || length != no_root) {
      if (file >= node_.files.size()) {
        damaged(body.where(), "its root is in a file that its table lacks");
      }
      node_.entries.push_back({.location = {file, offset, length}});
    }
    return std::move(node_);
  }

  Node parse_child(const Blob& blob, const Node& parent, const Entry& reference) && {
    const std::string bytes = unwrap(blob, node_magic);
    ByteReader body(bytes, blob.where());
    // Heights fall strictly, so the tree has no cycle.
    node_.height = body.fixed<uint8_t>();
    if (node_.height != parent.height - 1) {
      damaged(body.where(), "a node is not of the height that its parent expects");
    }
    const DataFile& file = parent.files[reference.location.file];
    read_file_table(body, file.path.substr(0, file.base_length));
    const Prefixes lengths = read_prefixes(body, read_count(body, 1));
    const Column passed_on = read_column(body, node_.height == 0 ? 0 : lengths.shared.size());
    for (std::string& key :
         read_strings(body, lengths, reference.key.substr(0, reference.passed_on))) {
      if (!node_.entries.empty() && key <= node_.entries.back().key) {
        damaged(body.where(), "its keys are out of order");
      }
      spend(sizeof(Entry), body.where());
      node_.entries.push_back({.key = std::move(key)});
    }
    if (node_.height == 0) {
      read_values(body);
    } else {
      read_children(body, passed_on, reference.passed_on);
    }
    return std::move(node_);
  }

 private:
  void spend(uint64_t bytes, std::string_view where) {
    if (bytes > node_.budget_left) {
      damaged(where, std::format("its tree takes more than the limit of {} bytes", branch_budget));
    }
    node_.budget_left -= bytes;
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
    spend(std::max(body.size(), stored.size()), blob.where());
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

  void read_file_table(ByteReader& body, const std::string& inherited) {
    const uint64_t count = read_count(body, 0);
    if (count == 0) {
      return;
    }
    const Prefixes lengths = read_prefixes(body, count);
    const Column base_lengths = read_column(body, count);
    std::vector<std::string> paths = read_strings(body, lengths, inherited);
    for (size_t index = 0; index < count; ++index) {
      if (base_lengths[index] > paths[index].size() - inherited.size()) {
        damaged(body.where(), "a path is shorter than its base");
      }
      node_.files.push_back({std::move(paths[index]), inherited.size() + base_lengths[index]});
    }
  }

  void read_children(ByteReader& body, const Column& passed_on, size_t inherited) {
    const std::vector<Location> children =
        read_locations(body, node_.entries.size(), node_.files.size());
    for (size_t index = 0; index < children.size(); ++index) {
      Entry& entry = node_.entries[index];
      if (passed_on[index] > entry.key.size() - inherited) {
        damaged(body.where(), "a key is shorter than the prefix that it passes on");
      }
      entry.passed_on = inherited + passed_on[index];
      entry.location = children[index];
      entry.location.length = body.varint();
    }
  }

  void read_values(ByteReader& body) {
    const Column lengths = read_column(body, node_.entries.size());
    const Column indirect = read_column(body, node_.entries.size());
    if (std::ranges::max(indirect) > 1) {
      damaged(body.where(), "a value is neither inline nor in a file");
    }
    const std::vector<Location> locations = read_locations(
        body, static_cast<uint64_t>(std::ranges::count(indirect, 1U)), node_.files.size());
    auto next_location = locations.begin();
    for (size_t index = 0; index < lengths.size(); ++index) {
      Entry& entry = node_.entries[index];
      if (indirect[index] == 1) {
        entry.location = *next_location++;
        entry.location.length = lengths[index];
      } else {
        entry.inline_value = body.take(lengths[index]);
      }
    }
  }

  Node node_;
};

class OcdbtReader final : public StoreReader {
 public:
  explicit OcdbtReader(fs::path folder) : folder_(std::move(folder)) {
    branch_.push_back({.node = NodeParser(std::string(manifest_name), branch_budget)
                                   .parse_manifest(Blob::of_file(folder_, manifest_name))});
  }

  std::optional<Blob> find(const std::string& key) const override {
    const std::scoped_lock lock(mutex_);
    for (size_t depth = 0;; ++depth) {
      const Node& node = branch_[depth].node;
      const auto after = std::ranges::upper_bound(node.entries, key, {}, &Entry::key);
      if (after == node.entries.begin()) {
        return std::nullopt;
      }
      const Entry& entry = *std::prev(after);
      if (node.height == 0) {
        return entry.key == key ? std::optional(value_of(node, entry)) : std::nullopt;
      }
      if (depth + 1 == branch_.size() || branch_[depth + 1].reference != &entry) {
        branch_.resize(depth + 1);
        branch_.push_back({&entry, child_of(node, entry)});
      }
    }
  }

  Blob at(const std::string& key) const override {
    std::optional<Blob> blob = find(key);
    if (!blob) {
      damaged((folder_ / manifest_name).string(), std::format("it lacks {}", key));
    }
    return *std::move(blob);
  }

 private:
  struct Visit {
    /// The entry of the parent node that leads here.
    const Entry* reference = nullptr;
    Node node;
  };

  /// No file stays open, since that would keep a deleted checkpoint's disk space in use.
  Blob open_file(const std::string& path) const {
    if (inside_.contains(path)) {
      return Blob::of_trusted_file(folder_ / path);
    }
    Blob file = Blob::of_file(folder_, path);
    inside_.insert(path);
    return file;
  }

  Node child_of(const Node& parent, const Entry& entry) const {
    const auto& [file, offset, length] = entry.location;
    const std::string& path = parent.files[file].path;
    return NodeParser(path, parent.budget_left)
        .parse_child(open_file(path).part(offset, length), parent, entry);
  }

  Blob value_of(const Node& leaf, const Entry& entry) const {
    if (entry.inline_value) {
      return Blob(*entry.inline_value, (folder_ / leaf.path).string()).under_key(entry.key);
    }
    const auto& [file, offset, length] = entry.location;
    return open_file(leaf.files[file].path).under_key(entry.key).part(offset, length);
  }

  fs::path folder_;
  mutable std::mutex mutex_;
  /// The nodes from the manifest to the leaf of the last key, which usually holds the next key too.
  mutable std::deque<Visit> branch_;
  /// The files that were found not to lead out of the folder.
  mutable std::set<std::string> inside_;
};

}  // namespace

std::unique_ptr<StoreReader> open(const fs::path& folder) {
  return std::make_unique<OcdbtReader>(folder);
}

}  // namespace trainer::orbax::ocdbt
