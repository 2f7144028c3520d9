#include <algorithm>
#include <chrono>
#include <format>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "bytes.h"
#include "ocdbt.h"

namespace trainer::orbax::ocdbt {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view index_name = "d/index";
// Orbax's settings.
constexpr size_t largest_inline_value = 1024;
constexpr uint8_t log2_version_arity = 4;
/// Nodes are small, since a reader fetches a whole node for one key.
constexpr size_t entries_in_a_node = 128;

struct Record {
  std::string key;
  uint64_t length = 0;
  /// The offset in the data file of the worker `rank`. Without one, the value is inline in `bytes`.
  std::optional<uint64_t> offset;
  int rank = 0;
  std::string bytes;
};

/// A node in the index file, and the totals of its subtree.
struct PlacedNode {
  std::string first_key;
  uint8_t height = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t keys = 0;
  uint64_t tree_bytes = 0;
  uint64_t indirect_bytes = 0;
};

std::string data_name(int rank) {
  return std::format("ocdbt.process_{}/d/data0", rank);
}

std::string wrap(std::string_view magic, std::string_view body) {
  constexpr std::string_view version_and_compression("\0\0", 2);
  std::string bytes(magic);
  put_fixed<uint64_t>(bytes, magic.size() + sizeof(uint64_t) + version_and_compression.size() +
                                 body.size() + crc_size);
  bytes += version_and_compression;
  bytes += body;
  return with_crc(std::move(bytes));
}

void put_zeros(std::string& body, size_t count) {
  body.append(count, '\0');
}

template <class Rows, class Field>
void put_column(std::string& body, const Rows& rows, Field field) {
  for (const auto& row : rows) {
    put_varint(body, std::invoke(field, row));
  }
}

/// Puts the lengths that rebuild each string from the one before, and returns the suffixes.
std::string put_prefixes(std::string& body, std::span<const std::string> strings) {
  std::string suffix_lengths;
  std::string suffixes;
  std::string_view previous;
  for (const std::string& string : strings) {
    const auto shared =
        static_cast<size_t>(std::ranges::mismatch(string, previous).in1 - string.begin());
    if (&string != &strings.front()) {
      put_varint(body, shared);
    }
    put_varint(suffix_lengths, string.size() - shared);
    suffixes.append(string, shared);
    previous = string;
  }
  body += suffix_lengths;
  return suffixes;
}

void put_file_table(std::string& body, const std::vector<std::string>& paths) {
  put_varint(body, paths.size());
  const std::string suffixes = put_prefixes(body, paths);
  put_zeros(body, paths.size());  // No bases.
  body += suffixes;
}

/// Where children or roots lie, which is always the table's one file, and their totals.
void put_references(std::string& body, std::span<const PlacedNode> nodes) {
  put_zeros(body, nodes.size());
  for (const auto field : {&PlacedNode::offset, &PlacedNode::length, &PlacedNode::keys,
                           &PlacedNode::tree_bytes, &PlacedNode::indirect_bytes}) {
    put_column(body, nodes, field);
  }
}

/// Writes the beginning of a node, up to its keys.
template <class Row>
std::string begin_node(uint8_t height, const std::vector<std::string>& files,
                       std::span<const Row> rows, std::string Row::* key) {
  std::string body;
  put_fixed(body, height);
  put_file_table(body, files);
  put_varint(body, rows.size());
  std::vector<std::string> keys;
  for (const Row& row : rows) {
    keys.push_back(row.*key);
  }
  const std::string suffixes = put_prefixes(body, keys);
  if (height > 0) {
    put_zeros(body, rows.size());  // Children inherit no prefix.
  }
  return body + suffixes;
}

PlacedNode place(std::string& index, std::string_view body, PlacedNode node) {
  node.offset = index.size();
  index += wrap(node_magic, body);
  node.length = index.size() - node.offset;
  node.tree_bytes += node.length;
  return node;
}

PlacedNode put_leaf(std::string& index, std::span<const Record> records) {
  PlacedNode leaf{.first_key = records.front().key, .keys = records.size()};
  std::vector<std::string> files;
  std::map<int, size_t> file_of_rank;
  std::string file_numbers;
  std::string offsets;
  std::string inline_values;
  for (const Record& record : records) {
    if (record.offset) {
      const auto [file, is_new] = file_of_rank.try_emplace(record.rank, files.size());
      if (is_new) {
        files.push_back(data_name(record.rank));
      }
      put_varint(file_numbers, file->second);
      put_varint(offsets, *record.offset);
      leaf.indirect_bytes += record.length;
    }
    inline_values += record.bytes;
  }
  std::string body = begin_node(0, files, records, &Record::key);
  put_column(body, records, &Record::length);
  put_column(body, records, [](const Record& record) { return record.offset ? 1U : 0U; });
  return place(index, body + file_numbers + offsets + inline_values, leaf);
}

PlacedNode put_parent(std::string& index, std::span<const PlacedNode> children) {
  PlacedNode parent{.first_key = children.front().first_key,
                    .height = static_cast<uint8_t>(children.front().height + 1)};
  for (const PlacedNode& child : children) {
    parent.keys += child.keys;
    parent.tree_bytes += child.tree_bytes;
    parent.indirect_bytes += child.indirect_bytes;
  }
  std::string body =
      begin_node(parent.height, {std::string(index_name)}, children, &PlacedNode::first_key);
  put_references(body, children);
  return place(index, body, parent);
}

template <class Row>
std::vector<PlacedNode> put_level(std::string& index, std::span<const Row> rows,
                                  PlacedNode (*put_node)(std::string&, std::span<const Row>)) {
  std::vector<PlacedNode> nodes;
  while (!rows.empty()) {
    const size_t count = std::min(rows.size(), entries_in_a_node);
    nodes.push_back(put_node(index, rows.first(count)));
    rows = rows.subspan(count);
  }
  return nodes;
}

PlacedNode put_tree(std::string& index, std::span<const Record> records) {
  std::vector<PlacedNode> level = put_level(index, records, put_leaf);
  while (level.size() > 1) {
    level = put_level<PlacedNode>(index, level, put_parent);
  }
  return level.at(0);
}

std::string manifest_for(const PlacedNode& root) {
  std::string body;
  std::random_device entropy;
  while (body.size() < database_id_size) {
    put_fixed<uint32_t>(body, entropy());
  }
  put_varint(body, 0);  // The versions are in this file.
  put_varint(body, largest_inline_value);
  put_varint(body, largest_node);
  put_fixed(body, log2_version_arity);
  put_varint(body, 0);  // No compression.
  put_file_table(body, {std::string(index_name)});
  put_varint(body, 1);  // One version,
  put_varint(body, 1);  // of the first generation.
  put_fixed(body, root.height);
  put_references(body, {&root, 1});
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  put_fixed(body, static_cast<uint64_t>(now.count()));
  put_varint(body, 0);  // No older versions.
  return wrap(manifest_magic, body);
}

std::string note_of(std::span<const Record> records) {
  std::string note;
  for (const Record& record : records) {
    put_text(note, record.key);
    put_varint(note, record.length);
    put_varint(note, record.offset ? *record.offset + 1 : 0);
    note += record.bytes;
  }
  return note;
}

Record take_record(ByteReader& note, int rank) {
  Record record{.key = std::string(note.text()), .length = note.varint(), .rank = rank};
  if (const uint64_t offset = note.varint(); offset > 0) {
    record.offset = offset - 1;
  } else {
    record.bytes = note.take(record.length);
  }
  return record;
}

void write_index(const fs::path& folder, std::vector<Record> records) {
  std::ranges::sort(records, {}, &Record::key);
  std::string index;
  const PlacedNode root = put_tree(index, records);
  sdk::create_folders((folder / index_name).parent_path(), sdk::Synced::later);
  sdk::write_file(folder / index_name, index);
  sdk::write_file(folder / manifest_name, manifest_for(root));
}

class OcdbtWriter final : public StoreWriter {
 public:
  OcdbtWriter(fs::path folder, sdk::Team& team, sdk::Caching caching)
      : folder_(std::move(folder)), team_(&team), caching_(caching) {}

  void put(std::string key, std::string value) override {
    const size_t length = value.size();
    add({.key = std::move(key), .length = length, .bytes = std::move(value)});
  }

  void begin_value(std::string key) override {
    if (!data_) {
      const fs::path path = folder_ / data_name(team_->rank());
      sdk::create_folders(path.parent_path(), sdk::Synced::later);
      data_.emplace(path, caching_);
    }
    open_record_ = records_.size();
    add({.key = std::move(key), .offset = data_->size()});
  }

  void append(std::span<const std::byte> bytes) override {
    data_->append(bytes);
    records_.at(open_record_).length += bytes.size();
  }

  void finish() override {
    if (data_) {
      data_->sync();
      sdk::sync_folder(data_->path().parent_path());
      data_.reset();
    }
    std::vector<Record> all;
    team_->gather("records", note_of(records_), [&](int rank, ByteReader note) {
      while (!note.rest().empty()) {
        all.push_back(take_record(note, rank));
      }
    });
    if (team_->leads()) {
      write_index(folder_, std::move(all));
    }
  }

 private:
  void add(Record record) {
    if (record.key.size() > longest_key) {
      throw Error(std::format("the name {:.60}... is longer than the {} bytes that OCDBT allows",
                              record.key, longest_key));
    }
    records_.push_back(std::move(record));
  }

  fs::path folder_;
  sdk::Team* team_;
  sdk::Caching caching_;
  std::optional<sdk::StreamedFile> data_;
  std::vector<Record> records_;
  size_t open_record_ = 0;
};

}  // namespace

std::unique_ptr<StoreWriter> create(const fs::path& folder, sdk::Team& team, sdk::Caching caching) {
  return std::make_unique<OcdbtWriter>(folder, team, caching);
}

}  // namespace trainer::orbax::ocdbt
