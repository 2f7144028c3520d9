#include "restore/fill_state.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>
#include <span>
#include <string>

#include <ATen/ops/empty.h>

#include <trainer/api/log.h>
#include <trainer/api/tensor/group.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/notes.h>

#include "mesh/mesh.h"
#include "observe/events.h"
#include "restore/reading_progress.h"
#include "restore/transfer_plan.h"

namespace trainer {
namespace {

/// The most host memory that one piece takes on its way to a device or to another worker.
constexpr size_t slab_bytes = size_t{64} << 20U;

std::byte* memory_of(const StateArray& array) {
  return static_cast<std::byte*>(array.data);
}

void copy_in(const Slice& box, std::span<const std::byte> elements, const StateArray& array) {
  const size_t size = size_of(array.dtype);
  sdk::for_each_run(box, array.slice, [&](const sdk::Run& run) {
    array.memory->from_host(elements.subspan(run.source * size, run.length * size),
                            memory_of(array) + (run.destination * size));
  });
}

void copy_out(const StateArray& array, const Slice& box, std::span<std::byte> elements) {
  const size_t size = size_of(array.dtype);
  sdk::for_each_run(array.slice, box, [&](const sdk::Run& run) {
    array.memory->to_host(memory_of(array) + (run.source * size),
                          elements.subspan(run.destination * size, run.length * size));
  });
}

void read_arrays(CheckpointReader& source, const std::vector<const StateArray*>& arrays,
                 bool shows_progress) {
  size_t bytes = 0;
  for (const StateArray* array : arrays) {
    bytes += array->bytes();
  }
  ReadingProgress watched(source, "restoring", bytes);
  CheckpointReader& reader = shows_progress ? watched : source;
  std::vector<ArrayRead> direct;
  std::vector<std::byte> staged;
  for (const StateArray* array : arrays) {
    if (array->memory->is_host()) {
      direct.push_back({array->path, array->slice, {memory_of(*array), array->bytes()}});
      continue;
    }
    sdk::for_each_slab(array->slice, 4 * slab_bytes / size_of(array->dtype),
                       [&](const Slice& slab) {
                         staged.resize(sdk::size_of(slab, array->dtype));
                         reader.read(array->path, slab, staged);
                         copy_in(slab, staged, *array);
                       });
  }
  reader.read_all(direct);
}

class Filling {
 public:
  Filling(const Assembly& assembly, const std::vector<StateArray>& arrays, CheckpointReader* reader)
      : world_(assembly.world()), hosts_(assembly.mesh().hosts()), reader_(reader) {
    for (const StateArray& array : arrays) {
      if (array.bytes() > 0) {
        arrays_[array.path] = &array;
        needed_.insert(array.path);
      }
    }
    if (reader != nullptr) {
      for (const StoredArray& array : reader->arrays()) {
        stored_[array.path] = &array;
      }
    }
  }

  FillReport run(Holders holders, bool reads_once) {
    Stopwatch stopwatch;
    read_own(reads_once);
    report_.read_seconds = stopwatch.lap();
    if (holders == Holders::all_alike) {
      throw_any_damage();
      stored_.clear();
    }
    for (std::vector<Holding> needs; !(needs = exchange("needs", my_needs())).empty();) {
      const std::vector<Holding> offers = exchange("offers", my_offers(needs));
      const TransferPlan plan = plan_transfers(needs, offers);
      if (plan.unmet) {
        throw_any_damage();
        throw Incomplete(std::format("no host has {} at {}", describe(plan.unmet->path),
                                     describe(plan.unmet->box.start)));
      }
      needed_.clear();
      std::ranges::for_each(plan.transfers, [&](const Transfer& transfer) { carry_out(transfer); });
    }
    if (!damage_.empty()) {
      log::warning(damage_ + "; another host's copy stands in for it");
    }
    report_.transfer_seconds = stopwatch.seconds();
    return report_;
  }

 private:
  std::vector<Slice> held(const StatePath& path) const {
    const auto found = stored_.find(path);
    return found == stored_.end() ? std::vector<Slice>() : reader_->held(*found->second);
  }

  /// After damage every array stays needed, and the transfers find out which are affected.
  void read_own(bool reads_once) {
    std::vector<const StateArray*> readable;
    for (const auto& [path, array] : arrays_) {
      std::vector<Slice> missing{array->slice};
      for (const Slice& box : held(path)) {
        missing = sdk::without(missing, box);
      }
      if (missing.empty() && !(reads_once && array->is_duplicate)) {
        readable.push_back(array);
      }
    }
    if (!readable.empty() &&
        try_reading([&] { read_arrays(*reader_, readable, world_.rank() == 0); })) {
      for (const StateArray* array : readable) {
        needed_.erase(array->path);
        report_.bytes_read += array->bytes();
      }
    }
  }

  bool try_reading(const std::function<void()>& read) {
    try {
      read();
      return true;
    } catch (const Damage& damage) {
      damage_ = damage.what();
      return false;
    }
  }

  void throw_any_damage() const {
    const std::vector<std::string> all = world_.exchange("damage", damage_);
    const auto found = std::ranges::find_if_not(all, &std::string::empty);
    if (found != all.end()) {
      throw Damage(all.size() == 1 ? *found
                                   : std::format("rank {}: {}", found - all.begin(), *found));
    }
  }

  std::vector<Holding> my_needs() const {
    std::vector<Holding> needs;
    needs.reserve(needed_.size());
    for (const StatePath& path : needed_) {
      needs.push_back({.path = path, .box = arrays_.at(path)->slice});
    }
    return needs;
  }

  std::vector<Holding> my_offers(const std::vector<Holding>& needs) const {
    std::set<StatePath> wanted;
    for (const Holding& need : needs) {
      wanted.insert(need.path);
    }
    std::vector<Holding> offers;
    for (const StatePath& path : wanted) {
      if (arrays_.contains(path) && !needed_.contains(path)) {
        offers.push_back({.path = path, .box = arrays_.at(path)->slice, .is_in_memory = true});
      }
      for (const Slice& box : damaged_.contains(path) ? std::vector<Slice>() : held(path)) {
        offers.push_back({.path = path, .box = box});
      }
    }
    return offers;
  }

  std::vector<Holding> exchange(std::string_view key, const std::vector<Holding>& mine) const {
    std::string bytes;
    for (const Holding& holding : mine) {
      sdk::put_path(bytes, holding.path);
      sdk::put_slice(bytes, holding.box);
      sdk::put_varint(bytes, holding.is_in_memory ? 1 : 0);
    }
    const std::vector<std::string> notes = world_.exchange(key, bytes);
    std::vector<Holding> all;
    for (int rank = 0; rank < world_.workers(); ++rank) {
      for (sdk::ByteReader note(notes[rank], key); !note.rest().empty();) {
        all.push_back({rank, sdk::take_path(note), sdk::take_slice(note), note.varint() == 1});
      }
    }
    return all;
  }

  bool fetch(const Holding& offer, const Slice& box, std::span<std::byte> elements) {
    if (offer.is_in_memory) {
      copy_out(*arrays_.at(offer.path), box, elements);
      return true;
    }
    if (!try_reading([&] { reader_->read(offer.path, box, elements); })) {
      damaged_.insert(offer.path);
      return false;
    }
    report_.bytes_read += elements.size();
    return true;
  }

  /// A message is a slab, and a byte that says whether it could be read.
  void carry_out(const Transfer& transfer) {
    const StatePath& path = transfer.need->path;
    const bool sends = transfer.offer->rank == world_.rank();
    const bool receives = transfer.need->rank == world_.rank();
    if (!sends && !receives) {
      return;
    }
    const DType dtype = arrays_.contains(path) ? arrays_.at(path)->dtype : stored_.at(path)->dtype;
    sdk::for_each_slab(transfer.box, slab_bytes / size_of(dtype), [&](const Slice& slab) {
      const size_t bytes = sdk::size_of(slab, dtype);
      const at::Tensor message = at::empty({static_cast<int64_t>(bytes) + 1}, at::kByte);
      const std::span elements(static_cast<std::byte*>(message.mutable_data_ptr()), bytes);
      uint8_t& is_sound = message.mutable_data_ptr<uint8_t>()[bytes];
      if (sends) {
        is_sound = fetch(*transfer.offer, slab, elements) ? 1 : 0;
      }
      if (!receives) {
        hosts_.begin_send(message, transfer.need->rank)();
        return;
      }
      if (!sends) {
        hosts_.begin_receive(message, transfer.offer->rank)();
        report_.bytes_received += bytes;
      }
      if (is_sound == 1) {
        copy_in(slab, elements, *arrays_.at(path));
      } else {
        needed_.insert(path);
      }
    });
  }

  World& world_;
  Group& hosts_;
  CheckpointReader* reader_;
  std::map<StatePath, const StateArray*> arrays_;
  std::map<StatePath, const StoredArray*> stored_;
  std::set<StatePath> needed_;
  /// The arrays of `stored_` that have turned out to be damaged.
  std::set<StatePath> damaged_;
  std::string damage_;
  FillReport report_;
};

}  // namespace

FillReport fill_state(const Assembly& assembly, const std::vector<StateArray>& arrays,
                      CheckpointReader* reader, Holders holders) {
  const bool reads_once = assembly.configuration().core("checkpoint").boolean("read_once");
  return Filling(assembly, arrays, reader).run(holders, reads_once);
}

}  // namespace trainer
