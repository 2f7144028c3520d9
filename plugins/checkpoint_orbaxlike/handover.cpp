#include "handover.h"

#include <format>
#include <utility>

#include "bytes.h"

namespace trainer::orbax::zarr {
namespace {

std::filesystem::path file_of(const sdk::Team& team, int rank) {
  return team.scratch() / std::format("handover.{}", rank);
}

std::string read_table(const sdk::File& file) {
  const std::string where = file.path();
  const uint64_t size = file.size();
  if (size < sizeof(uint64_t)) {
    damaged(where, "it is cut short");
  }
  const uint64_t end = size - sizeof(uint64_t);
  const auto begin = ByteReader(file.read_at(end, sizeof(uint64_t)), where).fixed<uint64_t>();
  if (begin > end) {
    damaged(where, "its table lies past its end");
  }
  return std::string(without_crc(file.read_at(begin, end - begin), where));
}

}  // namespace

HandoverWriter::HandoverWriter(const sdk::Team& team)
    : team_(&team), path_(file_of(team, team.rank())) {}

void HandoverWriter::add(std::string_view chunk_key, const Slice& box, std::string elements) {
  if (!file_) {
    file_ = sdk::File::create(path_);
  }
  const std::string part = with_crc(std::move(elements));
  file_->append(part);
  put_text(table_, chunk_key);
  put_numbers(table_, box.start);
  put_numbers(table_, box.extent);
  put_varint(table_, size_);
  put_varint(table_, part.size());
  size_ += part.size();
}

void HandoverWriter::finish() {
  if (file_) {
    std::string ending = with_crc(std::move(table_));
    put_fixed(ending, size_);
    file_->append(ending);
    file_->close();
    file_.reset();
    team_->send(path_);
  }
}

HandoverReader::HandoverReader(const sdk::Team& team, const std::set<int>& donors) : team_(&team) {
  for (const int donor : donors) {
    team.fetch(file_of(team, donor));
    const sdk::File file = sdk::File::open(file_of(team, donor));
    const std::string bytes = read_table(file);
    ByteReader table(bytes, file.path().native());
    while (!table.rest().empty()) {
      const std::string_view key = table.text();
      parts_.emplace(key, Part{.donor = donor,
                               .box = {.start = table.numbers(), .extent = table.numbers()},
                               .offset = table.varint(),
                               .length = table.varint()});
    }
  }
}

void HandoverReader::for_each_part(
    const std::string& chunk_key,
    const std::function<void(const Slice&, std::string_view)>& visit) const {
  for (auto [entry, end] = parts_.equal_range(chunk_key); entry != end; ++entry) {
    const Part& part = entry->second;
    const sdk::File file = sdk::File::open(file_of(*team_, part.donor));
    visit(part.box, without_crc(file.read_at(part.offset, part.length), file.path().native()));
  }
}

}  // namespace trainer::orbax::zarr
