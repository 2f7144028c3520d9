#include <algorithm>
#include <chrono>
#include <format>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <trainer/sdk/io/checksum.h>

#include "bytes.h"
#include "ocdbt.h"

namespace trainer::orbax::ocdbt {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view data_name = "d/data0";
constexpr std::string_view index_name = "d/index";
// Orbax's settings.
constexpr size_t largest_inline_value = 1024;
constexpr uint8_t log2_version_arity = 4;
/// So few that even the longest keys leave a leaf below `largest_node`.
constexpr size_t keys_in_a_leaf = 1024;
/// The disk is set to work each time this much has been appended.
constexpr uint64_t sync_stride = uint64_t{8} << 20U;

struct Record {
  std::string key;
  uint64_t length = 0;
  /// In the data file; with none, the value is `bytes`.
  std::optional<uint64_t> offset;
  std::string bytes;
};

/// A node in the index file, and the totals of its subtree.
struct Node {
  std::string first_key;
  uint8_t height = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t keys = 0;
  uint64_t tree_bytes = 0;
  uint64_t indirect_bytes = 0;
};

std::string wrap(std::string_view magic, std::string_view body) {
  constexpr std::string_view version_and_compression("\0\0", 2);
  std::string bytes(magic);
  put_fixed<uint64_t>(bytes, magic.size() + sizeof(uint64_t) + version_and_compression.size() +
                                 body.size() + crc_size);
  bytes += version_and_compression;
  bytes += body;
  put_fixed(bytes, sdk::crc32c(bytes));
  return bytes;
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

void put_table_of_one_file(std::string& body, std::string_view path) {
  put_varint(body, 1);
  put_varint(body, path.size());
  put_varint(body, 0);  // No base.
  body += path;
}

/// Where children or roots lie, which is always the table's one file, and their totals.
void put_references(std::string& body, std::span<const Node> nodes) {
  put_zeros(body, nodes.size());
  for (const auto field :
       {&Node::offset, &Node::length, &Node::keys, &Node::tree_bytes, &Node::indirect_bytes}) {
    put_column(body, nodes, field);
  }
}

/// Up to the keys, which share no prefixes.
template <class Row>
std::string begin_node(uint8_t height, std::string_view file, std::span<const Row> rows,
                       std::string Row::* key) {
  std::string body;
  put_fixed(body, height);
  put_table_of_one_file(body, file);
  put_varint(body, rows.size());
  put_zeros(body, rows.size() - 1);
  put_column(body, rows, [&](const Row& row) { return (row.*key).size(); });
  if (height > 0) {
    put_zeros(body, rows.size());  // Nor do children inherit any.
  }
  for (const Row& row : rows) {
    body += row.*key;
  }
  return body;
}

Node place(std::string& index, std::string_view body, Node node) {
  node.offset = index.size();
  index += wrap(node_magic, body);
  node.length = index.size() - node.offset;
  node.tree_bytes += node.length;
  return node;
}

Node put_leaf(std::string& index, std::span<const Record> records) {
  Node leaf{.first_key = records.front().key, .keys = records.size()};
  std::string body = begin_node(0, data_name, records, &Record::key);
  put_column(body, records, &Record::length);
  put_column(body, records, [](const Record& record) { return record.offset ? 1U : 0U; });
  std::string offsets;
  std::string inline_values;
  for (const Record& record : records) {
    if (record.offset) {
      put_varint(body, 0);  // The file.
      put_varint(offsets, *record.offset);
      leaf.indirect_bytes += record.length;
    }
    inline_values += record.bytes;
  }
  return place(index, body + offsets + inline_values, leaf);
}

Node put_tree(std::string& index, std::span<const Record> records) {
  std::vector<Node> leaves;
  Node root{.height = 1};
  while (!records.empty()) {
    const size_t count = std::min(records.size(), keys_in_a_leaf);
    const Node& leaf = leaves.emplace_back(put_leaf(index, records.first(count)));
    root.keys += leaf.keys;
    root.tree_bytes += leaf.tree_bytes;
    root.indirect_bytes += leaf.indirect_bytes;
    records = records.subspan(count);
  }
  if (leaves.size() == 1) {
    return leaves.front();
  }
  std::string body = begin_node<Node>(root.height, index_name, leaves, &Node::first_key);
  put_references(body, leaves);
  return place(index, body, root);
}

std::string manifest_for(const Node& root) {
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
  put_table_of_one_file(body, index_name);
  put_varint(body, 1);  // One version,
  put_varint(body, 1);  // of the first generation.
  put_fixed(body, root.height);
  put_references(body, {&root, 1});
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  put_fixed(body, static_cast<uint64_t>(now.count()));
  put_varint(body, 0);  // No older versions.
  return wrap(manifest_magic, body);
}

sdk::File create_data_file(const fs::path& path) {
  sdk::create_folders(path.parent_path());
  return sdk::File::create(path);
}

class Writer final : public StoreWriter {
 public:
  explicit Writer(const fs::path& folder)
      : folder_(folder), data_(create_data_file(folder / data_name)) {}

  void put(std::string key, std::string value) override {
    const size_t length = value.size();
    add({.key = std::move(key), .length = length, .bytes = std::move(value)});
  }

  void begin_value(std::string key) override {
    open_record_ = records_.size();
    add({.key = std::move(key), .offset = appended_});
  }

  void append(std::span<const std::byte> bytes) override {
    data_.append(bytes);
    records_.at(open_record_).length += bytes.size();
    appended_ += bytes.size();
    if (appended_ - syncing_ >= sync_stride) {
      data_.begin_sync();
      syncing_ = appended_;
    }
  }

  void finish() override {
    std::ranges::sort(records_, {}, &Record::key);
    std::string index;
    const Node root = put_tree(index, records_);
    data_.sync();
    sdk::write_file(folder_ / index_name, index);
    sdk::write_file(folder_ / manifest_name, manifest_for(root));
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
  sdk::File data_;
  std::vector<Record> records_;
  size_t open_record_ = 0;
  uint64_t appended_ = 0;
  uint64_t syncing_ = 0;
};

}  // namespace

std::unique_ptr<StoreWriter> create(const fs::path& folder) {
  return std::make_unique<Writer>(folder);
}

}  // namespace trainer::orbax::ocdbt
