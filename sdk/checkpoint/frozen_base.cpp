#include <trainer/sdk/checkpoint/frozen_base.h>

#include <algorithm>
#include <format>
#include <iterator>
#include <set>
#include <utility>
#include <vector>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/checkpoint/digest.h>
#include <trainer/sdk/checkpoint/finite.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/checkpoint/saver.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

/// A base holds its own name, so that no other can pass for it.
const StatePath own_name_of_base{"run", "frozen_name"};

fs::path file_of_base(const std::string& name, const CheckpointFormat& format) {
  return name + fs::path(format.name_for(0)).extension().string();
}

std::unique_ptr<CheckpointReader> open_base(const fs::path& path, const std::string& name,
                                            const CheckpointFormat& format) {
  auto base = open_stored(path, format);
  if (!base || value_at(base->scalars(), own_name_of_base) != Value(name)) {
    throw Damage("it does not hold the weights that its name stands for");
  }
  return base;
}

[[noreturn]] void fail_for_base(const fs::path& base, const std::string& fault) {
  throw Damage(std::format(
      "the run's frozen weights, which all its checkpoints share, are stored in {}, and that is "
      "{}. "
      "Copy it from the run's checkpoint folder or a backup, or from a new run with the same "
      "model, run.init_from and transforms",
      base.string(), fault));
}

class WithFrozenBase final : public CheckpointReader {
 public:
  WithFrozenBase(std::unique_ptr<CheckpointReader> own, std::unique_ptr<CheckpointReader> base,
                 fs::path base_path)
      : own_(std::move(own)),
        base_(std::move(base)),
        base_path_(std::move(base_path)),
        arrays_(own_->arrays()) {
    for (const StoredArray& array : base_->arrays()) {
      frozen_.insert(array.path);
      arrays_.push_back(array);
    }
    std::ranges::sort(arrays_, {}, &StoredArray::path);
    if (std::ranges::adjacent_find(arrays_, {}, &StoredArray::path) != arrays_.end()) {
      throw Damage("it repeats an array of the checkpoint");
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return own_->scalars(); }
  const CheckpointFacts& facts() const override { return own_->facts(); }
  std::string key_of(const StatePath& path) const override { return holder_of(path).key_of(path); }
  std::vector<Slice> held(const StoredArray& array) const override {
    return holder_of(array.path).held(array);
  }

  void read_all(std::span<const ArrayRead> reads) override {
    std::vector<ArrayRead> trained;
    std::vector<ArrayRead> frozen;
    for (const ArrayRead& read : reads) {
      (frozen_.contains(read.path) ? frozen : trained).push_back(read);
    }
    own_->read_all(trained);
    try {
      base_->read_all(frozen);
    } catch (const Damage& damage) {
      fail_for_base(base_path_, std::format("damaged: {}", damage.what()));
    }
  }

 private:
  const CheckpointReader& holder_of(const StatePath& path) const {
    return frozen_.contains(path) ? *base_ : *own_;
  }

  std::unique_ptr<CheckpointReader> own_;
  std::unique_ptr<CheckpointReader> base_;
  fs::path base_path_;
  std::vector<StoredArray> arrays_;
  std::set<StatePath> frozen_;
};

}  // namespace

FrozenBase::FrozenBase(const CheckpointFormat& format, const Tier& persistent,
                       Coordinator* coordinator)
    : format_(&format),
      persistent_(&persistent),
      folder_(persistent.folder() / frozen_folder),
      team_(persistent.team_for(coordinator, frozen_folder)) {}

FrozenBase::Name FrozenBase::store(const StateTree& state, bool looks_again) {
  if (has_stored_ && !looks_again) {
    std::promise<std::string> known;
    known.set_value(name_);
    return known.get_future();
  }
  StateTree constants;
  std::ranges::copy_if(
      state.arrays, std::back_inserter(constants.arrays),
      [](const StateArray& array) { return array.is_constant && !array.is_duplicate; });
  // Each call waits for the one before, so that all workers make their collective calls in one
  // order.
  latest_ = std::async(std::launch::async, [this, constants = std::move(constants), looks_again,
                                            previous = latest_]() mutable {
    if (previous.valid()) {
      std::exchange(previous, {}).wait();
    }
    if (looks_again || !has_stored_) {
      ensure(std::move(constants));
    }
    return name_;
  });
  return latest_;
}

void FrozenBase::wait() const {
  if (latest_.valid()) {
    latest_.wait();
  }
}

fs::path FrozenBase::path() const {
  return folder_ / file_of_base(name_, *format_);
}

void FrozenBase::ensure(StateTree constants) {
  block_file_size_signal();
  Staging staging;
  bool is_stored = false;
  team_.together([&] {
    if (!has_stored_) {
      name_ = name_for(constants);
    }
    const bool is_there =
        !team_.broadcast(team_.leads() && sdk::is_stored(path()) ? "yes" : "").empty();
    is_stored = is_there && (has_stored_ || is_sound(constants));
    if (!is_stored) {
      staging.take_in(constants, Staging::Copy::device_arrays);
      require_finite(constants);
    }
  });
  if (!is_stored) {
    constants.scalars[own_name_of_base] = name_;
    retry_saving("the frozen weights", team_,
                 [&] { persistent_->commit_apart(constants, path(), team_); });
  }
  has_stored_ = true;
}

std::string FrozenBase::name_for(const StateTree& constants) {
  constexpr int threads = 4;
  uint64_t digest = 0;
  for (const std::string& term :
       team_.exchange(std::to_string(digest_term(constants.arrays, threads)))) {
    digest += std::stoull(term);
  }
  return std::format("weights-{:016x}", digest);
}

// A run that begins again must not build its new checkpoints on the damage that made it do so.
bool FrozenBase::is_sound(const StateTree& constants) {
  constexpr size_t slab_elements = size_t{8} << 20U;
  std::string fault;
  try {
    const auto base = open_base(path(), name_, *format_);
    std::vector<std::byte> elements;
    for (const StateArray& array : constants.arrays) {
      for_each_slab(array.slice, slab_elements, [&](const Slice& slab) {
        elements.resize(size_of(slab, array.dtype));
        base->read(array.path, slab, elements);
      });
    }
  } catch (const Damage& damage) {
    fault = damage.what();
  }
  fault = std::ranges::max(team_.exchange(fault));
  if (!fault.empty() && team_.leads()) {
    log::warning(std::format("saving {} again: {}", path().string(), fault));
  }
  return fault.empty();
}

void FrozenBase::link_from(const fs::path& local_folder) const {
  if (is_bucket_url(folder_.native())) {
    return;  // There `checkpoint.dir` tells where it is.
  }
  const fs::path link = local_folder / frozen_folder;
  const fs::path target = absolute(folder_);
  if (std::error_code code; read_symlink(link, code) != target) {
    create_private_folder(local_folder);
    remove_tree(link);
    create_directory_symlink(target, link, code);
    if (code) {
      throw FileError("create", link, code);
    }
  }
}

std::unique_ptr<CheckpointReader> with_frozen_base(std::unique_ptr<CheckpointReader> reader,
                                                   const fs::path& path,
                                                   const fs::path& persistent_folder,
                                                   const CheckpointFormat& format) {
  const Value mark = reader ? value_at(reader->scalars(), frozen_base_mark) : Value();
  if (mark.empty()) {
    return reader;
  }
  if (!mark.holds<std::string>() ||
      mark.string().find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") !=
          std::string::npos) {
    throw Damage(std::format("{} has no valid {}", path.string(), describe(frozen_base_mark)));
  }
  const fs::path base = frozen_folder / file_of_base(mark.string(), format);
  std::vector<fs::path> folders{path.parent_path()};
  if (!is_bucket_url(path.native())) {
    const fs::path named = (absolute(path) / "").lexically_normal().parent_path();
    const fs::path real = weakly_canonical(named).parent_path();
    // An item of a checkpoint, and the copy of another host's, lie one folder deeper.
    folders = {named.parent_path(), real, real.parent_path(), persistent_folder};
  }
  for (const fs::path& folder : folders) {
    if (!folder.empty() && is_stored(folder / base)) {
      const fs::path found =
          is_bucket_url(folder.native()) ? folder / base : weakly_canonical(folder / base);
      try {
        return std::make_unique<WithFrozenBase>(std::move(reader),
                                                open_base(found, mark.string(), format), found);
      } catch (const Damage& damage) {
        fail_for_base(found, std::format("damaged: {}", damage.what()));
      }
    }
  }
  fail_for_base(folders.front() / base, "missing");
}

}  // namespace trainer::sdk
