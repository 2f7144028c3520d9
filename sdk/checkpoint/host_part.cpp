#include <trainer/sdk/checkpoint/host_part.h>

#include <algorithm>
#include <format>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/notes.h>

namespace trainer::sdk {
namespace {

const StatePath partial_mark{"run", "partial"};

std::string part_key(const Shape& start, const Shape& whole) {
  return std::format("part at {} of {}", describe(start), describe(whole));
}

/// A slice, and the workers that hold it.
struct Holding {
  Slice slice;
  size_t bytes = 0;
  std::vector<int> ranks;
};

std::map<StatePath, std::vector<Holding>> holdings_of(const StateTree& state, Team& team) {
  std::string mine;
  for (const StateArray& array : state.arrays) {
    put_path(mine, array.path);
    put_slice(mine, array.slice);
    put_varint(mine, array.bytes());
  }
  std::map<StatePath, std::vector<Holding>> holdings;
  const std::vector<std::string> notes = team.exchange(mine);
  for (int rank = 0; rank < team.workers(); ++rank) {
    for (ByteReader note(notes[rank], "a worker's slices"); !note.rest().empty();) {
      std::vector<Holding>& slices = holdings[take_path(note)];
      const Holding held{.slice = take_slice(note), .bytes = note.varint()};
      const auto same = std::ranges::find(slices, held.slice, &Holding::slice);
      (same != slices.end() ? *same : slices.emplace_back(held)).ranks.push_back(rank);
    }
  }
  return holdings;
}

struct Part {
  StatePath stored_path;
  /// The elements that this part contributes to the whole.
  Slice box;
  /// All that the stored array holds.
  Slice stored_box = box;
  CheckpointReader* reader = nullptr;
};

/// Adds a part, allowing for replicas, whose parts repeat each other.
void add(Part part, std::vector<Part>& parts) {
  std::vector<Slice> fresh{part.box};
  for (const Part& other : parts) {
    fresh = without(fresh, other.box);
  }
  for (Slice& box : fresh) {
    part.box = std::move(box);
    parts.push_back(part);
  }
}

/// The part that a stored array is, and the shape of the whole.
std::optional<std::pair<Part, Shape>> part_in(const StoredArray& stored) {
  if (stored.path.size() < 2) {
    return std::nullopt;
  }
  std::string digits = stored.path.back();
  std::ranges::replace_if(digits, [](char letter) { return letter < '0' || letter > '9'; }, ' ');
  std::istringstream numbers(digits);
  Slice box = Slice::whole(stored.shape);
  Shape whole = stored.shape;
  for (Shape* shape : {&box.start, &whole}) {
    std::ranges::for_each(*shape, [&](int64_t& number) { numbers >> number; });
  }
  if (part_key(box.start, whole) != stored.path.back() || !lies_within(box, whole)) {
    return std::nullopt;
  }
  return std::pair(Part{stored.path, box}, whole);
}

using DirectReads = std::map<CheckpointReader*, std::vector<ArrayRead>>;

class PartsReader final : public CheckpointReader {
 public:
  PartsReader(std::vector<std::unique_ptr<CheckpointReader>> stored, Parts parts)
      : stored_(std::move(stored)),
        scalars_(stored_.at(0)->scalars()),
        facts_(stored_.at(0)->facts()) {
    facts_.is_partial = parts == Parts::some;
    if (!facts_.is_partial) {
      scalars_.erase(partial_mark);
    }
    std::map<StatePath, StoredArray> wholes;
    for (const auto& reader : stored_) {
      for (StoredArray array : reader->arrays()) {
        Part part{array.path, Slice::whole(array.shape)};
        if (auto found = part_in(array)) {
          std::tie(part, array.shape) = *std::move(found);
          array.path.pop_back();
        }
        const StoredArray& whole = wholes.try_emplace(array.path, array).first->second;
        if (whole.shape != array.shape || whole.dtype != array.dtype) {
          throw Damage(std::format("the parts of {} do not fit together", describe(array.path)));
        }
        part.reader = reader.get();
        add(part, parts_[array.path]);
      }
    }
    for (auto& [path, array] : wholes) {
      arrays_.push_back(std::move(array));
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }

  std::vector<Slice> held(const StoredArray& array) const override {
    std::vector<Slice> boxes;
    for (const Part& part : parts_.at(array.path)) {
      boxes.push_back(part.box);
    }
    return boxes;
  }

  void read_all(std::span<const ArrayRead> reads) override {
    DirectReads direct;
    for (const ArrayRead& read : reads) {
      std::vector<Slice> missing{read.slice};
      for (const Part& part : parts_.at(read.path)) {
        if (overlaps(part.box, read.slice)) {
          missing = without(missing, part.box);
          read_overlap(part, read, direct);
        }
      }
      if (!missing.empty() && !read.destination.empty()) {
        throw Error(std::format("this host's part of the checkpoint lacks {} at {}",
                                describe(read.path), describe(missing.front().start)));
      }
    }
    for (const auto& [reader, its_reads] : direct) {
      reader->read_all(its_reads);
    }
  }

 private:
  void read_overlap(const Part& part, const ArrayRead& read, DirectReads& direct) {
    const Slice both = overlap(part.box, read.slice);
    const Slice within = relative_to(both, part.stored_box);
    if (both == read.slice) {
      direct[part.reader].push_back({part.stored_path, within, read.destination});
      return;
    }
    const DType dtype = std::ranges::lower_bound(arrays_, read.path, {}, &StoredArray::path)->dtype;
    std::vector<std::byte> elements(size_of(both, dtype));
    part.reader->read(part.stored_path, within, elements);
    copy_overlap(both, elements, read.slice, read.destination, dtype);
  }

  std::vector<std::unique_ptr<CheckpointReader>> stored_;
  StateScalars scalars_;
  CheckpointFacts facts_;
  /// By path.
  std::vector<StoredArray> arrays_;
  std::map<StatePath, std::vector<Part>> parts_;
};

}  // namespace

StateTree host_part_of(const StateTree& state, size_t total_bytes, Team& team) {
  std::map<StatePath, const StateArray*> mine;
  for (const StateArray& array : state.arrays) {
    mine[array.path] = &array;
  }
  StateTree part{.scalars = state.scalars};
  std::vector<size_t> loads(team.workers());
  size_t host_bytes = 0;
  for (const auto& [path, holdings] : holdings_of(state, team)) {
    int64_t elements = 0;
    for (const Holding& held : holdings) {
      elements += element_count(held.slice.extent);
    }
    for (const Holding& held : holdings) {
      const int writer = std::ranges::min(held.ranks, {}, [&](int rank) { return loads[rank]; });
      loads[writer] += held.bytes;
      host_bytes += held.bytes;
      if (writer != team.rank()) {
        continue;
      }
      StateArray& array = part.arrays.emplace_back(*mine.at(path));
      array.is_duplicate = false;
      if (elements < element_count(array.shape)) {
        array.path.push_back(part_key(array.slice.start, array.shape));
        array.shape = array.slice.extent;
        array.slice = Slice::whole(array.shape);
        if (held.bytes == 0) {
          part.arrays.pop_back();
        }
      }
    }
  }
  if (host_bytes < total_bytes) {
    part.scalars[partial_mark] = true;
  }
  return part;
}

bool is_host_part(const StateScalars& scalars) {
  return scalars.contains(partial_mark);
}

std::unique_ptr<CheckpointReader> unite_parts(std::vector<std::unique_ptr<CheckpointReader>> stored,
                                              Parts parts) {
  return std::make_unique<PartsReader>(std::move(stored), parts);
}

std::unique_ptr<CheckpointReader> with_parts_in_place(std::unique_ptr<CheckpointReader> reader) {
  if (!reader || !is_host_part(reader->scalars())) {
    return reader;
  }
  std::vector<std::unique_ptr<CheckpointReader>> stored;
  stored.push_back(std::move(reader));
  return unite_parts(std::move(stored), Parts::some);
}

}  // namespace trainer::sdk
