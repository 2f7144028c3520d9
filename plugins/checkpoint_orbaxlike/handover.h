// A scratch file in which one worker leaves its parts of chunks that others write: the parts, a
// table of them, and the table's offset. Each part and the table end with a checksum.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <trainer/api/state.h>
#include <trainer/sdk/checkpoint/team.h>
#include <trainer/sdk/io/file.h>

namespace trainer::orbax::zarr {

class HandoverWriter {
 public:
  explicit HandoverWriter(const sdk::Team& team);

  /// `box` is the part, in the coordinates of the array.
  void add(std::string_view chunk_key, const Slice& box, std::string elements);
  void finish();

 private:
  const sdk::Team* team_;
  std::filesystem::path path_;
  std::optional<sdk::File> file_;
  uint64_t size_ = 0;
  std::string table_;
};

class HandoverReader {
 public:
  /// The donors must have finished.
  HandoverReader(const sdk::Team& team, const std::set<int>& donors);

  /// Calls `visit(box, elements)`.
  void for_each_part(const std::string& chunk_key,
                     const std::function<void(const Slice&, std::string_view)>& visit) const;

 private:
  struct Part {
    int donor = 0;
    Slice box;
    uint64_t offset = 0;
    uint64_t length = 0;
  };

  const sdk::Team* team_;
  /// The parts, by the key of their chunk.
  std::multimap<std::string, Part> parts_;
};

}  // namespace trainer::orbax::zarr
