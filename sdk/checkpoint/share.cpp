#include <trainer/sdk/checkpoint/share.h>

#include <algorithm>
#include <format>
#include <iterator>
#include <string>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/notes.h>

namespace trainer::sdk {
namespace {

/// What the workers have said of one array.
struct Reports {
  StoredArray array;
  int first_rank = 0;
  std::vector<Tiling::Piece> pieces;
};

/// Duplicates are listed too, so that an array which every worker leaves to another is noticed.
std::string note_of(const std::vector<StateArray>& arrays) {
  std::string note;
  for (const StateArray& array : arrays) {
    std::string path;
    put_path(path, array.path);
    put_text(note, path);
    put_fixed(note, static_cast<uint8_t>(array.dtype));
    put_numbers(note, array.shape);
    put_fixed(note, static_cast<uint8_t>(array.is_duplicate));
    if (!array.is_duplicate) {
      put_slice(note, array.slice);
    }
  }
  return note;
}

/// `all` is by encoded path, which spares decoding it once for each worker.
void take_report(ByteReader& note, int rank, std::map<std::string, Reports, std::less<>>& all) {
  const std::string_view path = note.text();
  const auto dtype = static_cast<DType>(note.fixed<uint8_t>());
  const Shape shape = note.numbers();
  auto found = all.find(path);
  if (found == all.end()) {
    ByteReader keys(path, note.where());
    const StoredArray array{take_path(keys), dtype, shape};
    found = all.emplace(path, Reports{array, rank}).first;
  }
  auto& [array, first_rank, pieces] = found->second;
  const auto fail = [name = &array.path](std::string_view fault) {
    throw Error(
        std::format("{} {}; change the plugin that owns this state", describe(*name), fault));
  };
  if (dtype != array.dtype || shape != array.shape) {
    fail(std::format("is {} {} on rank {}, but {} {} on rank {}", name_of(array.dtype),
                     describe(array.shape), first_rank, name_of(dtype), describe(shape), rank));
  }
  if (note.fixed<uint8_t>() == 0) {
    if (!pieces.empty() && pieces.back().rank == rank) {
      fail(std::format("is twice in the state of rank {}", rank));
    }
    pieces.push_back({rank, take_slice(note)});
  }
}

}  // namespace

Share share_of(const StateTree& state, Team& team) {
  std::map<std::string, Reports, std::less<>> all;
  team.gather("slices", note_of(state.arrays), [&](int rank, ByteReader note) {
    while (!note.rest().empty()) {
      take_report(note, rank, all);
    }
  });
  Share share;
  for (const auto& [path, reports] : all) {
    share.layout.try_emplace(reports.array.path, reports.array, reports.pieces);
  }
  std::ranges::remove_copy_if(state.arrays, std::back_inserter(share.state.arrays),
                              &StateArray::is_duplicate);
  if (team.leads()) {
    share.state.scalars = state.scalars;
  }
  return share;
}

}  // namespace trainer::sdk
