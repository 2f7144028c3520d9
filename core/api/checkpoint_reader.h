// The interface for reading one checkpoint, whatever its format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <trainer/api/component.h>
#include <trainer/api/state.h>

namespace trainer {

struct StoredArray {
  StatePath path;
  DType dtype = DType::float32;
  Shape shape;
  /// The shape of the chunks in which it is stored, or empty. Reading whole chunks is fastest.
  Shape block;
};

struct ArrayRead {
  StatePath path;
  Slice slice;
  /// Has as many bytes as the slice.
  std::span<std::byte> destination;
};

/// Options by their full keys, such as "data.batch_size".
using OptionValues = std::map<std::string, Value>;

/// What a checkpoint holds beside its arrays and scalars.
struct CheckpointFacts {
  /// The format's name and variant, to show to the user.
  std::string format;
  /// The other program whose names the arrays have; empty if they have ours.
  std::string layout;
  /// The number of updates attempted, if the checkpoint records it.
  std::optional<int64_t> step;
  /// Whether reading notices a changed element.
  bool has_checksums = false;
  /// The format stores a scalar as it does an array with no axes.
  bool scalars_are_arrays = false;
  /// The checkpoint holds only one host's part of the state.
  bool is_partial = false;
  /// The leaves that hold nothing, with their types: "None", "Dict", "List", "Tuple", "NamedTuple";
  /// or "Object" for one that the reader skips.
  std::map<StatePath, std::string> empty_leaves;
  /// The branches whose keys are positions in a list.
  std::set<StatePath> lists;
  /// The branches whose keys are integers in a dictionary.
  std::set<StatePath> numbered;
  /// The options that can be inferred from a checkpoint that has no `run/config`.
  OptionValues options;
  /// For each root of the state that a translation has left out, the reason.
  std::map<std::string, std::string> caveats;
};

/// One checkpoint, opened. Whatever fails a check throws Damage, naming the file.
class CheckpointReader : public Component {
 public:
  virtual const std::vector<StoredArray>& arrays() const = 0;
  virtual const StateScalars& scalars() const = 0;
  virtual const CheckpointFacts& facts() const = 0;

  /// Reads any slices, however the arrays were cut when they were saved. Many in one call may be
  /// read in parallel.
  virtual void read_all(std::span<const ArrayRead> reads) = 0;
  void read(const StatePath& path, const Slice& slice, std::span<std::byte> destination) {
    const ArrayRead one{path, slice, destination};
    read_all({&one, 1});
  }

  /// What the format's own tools call a leaf.
  virtual std::string key_of(const StatePath& path) const { return describe(path); }

  /// The slices of one of `arrays` that can be read. They do not overlap.
  virtual std::vector<Slice> held(const StoredArray& array) const {
    return {Slice::whole(array.shape)};
  }

  /// A view with our names and memory orders, for use while this reader lives. Null unless the
  /// facts name a layout. Throws a Refusal if the model is one that cannot be translated.
  /// `stated` are the user's options of [model], for what the checkpoint does not record.
  virtual std::unique_ptr<CheckpointReader> translated(const OptionValues& /*stated*/) {
    return nullptr;
  }
};

}  // namespace trainer
