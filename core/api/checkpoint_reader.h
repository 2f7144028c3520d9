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
  /// Empty, or the shape of the cells of a grid whose lines are costly to read across.
  Shape block;
};

struct ArrayRead {
  StatePath path;
  Slice slice;
  /// Of the slice's size.
  std::span<std::byte> destination;
};

/// By their full keys: "model.width".
using OptionValues = std::map<std::string, Value>;

/// What a checkpoint holds beside its arrays and scalars.
struct CheckpointFacts {
  /// For people: "Orbax (OCDBT, Zarr 3)".
  std::string format;
  /// Empty, unless the names are those of another program: "maxtext".
  std::string layout;
  /// The updates attempted, if it tells.
  std::optional<int64_t> step;
  /// Whether reading notices a changed element.
  bool has_checksums = false;
  /// The format stores a scalar as it does an array with no axes.
  bool scalars_are_arrays = false;
  /// It is one host's part of the state.
  bool is_partial = false;
  /// The leaves that hold nothing, with their types: "None", "Dict", "List", "Tuple", "NamedTuple";
  /// or "Object" for one that the reader passes over.
  std::map<StatePath, std::string> empty_leaves;
  /// The branches whose keys are positions in a list.
  std::set<StatePath> lists;
  /// The branches whose keys are integers in a dictionary.
  std::set<StatePath> numbered;
  /// What it tells of the configuration, if it has no `run/config`.
  OptionValues options;
  /// By a root of the state: why a translation has left it out.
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

  /// The boxes of one of `arrays` that can be read. They do not overlap.
  virtual std::vector<Slice> held(const StoredArray& array) const {
    return {Slice::whole(array.shape)};
  }

  /// A view with our names and memory orders, for use while this reader lives. Null unless the
  /// facts name a layout. Throws a Refusal if the model is one that cannot be translated.
  /// `stated` are the user's options of [model], for what the checkpoint does not tell.
  virtual std::unique_ptr<CheckpointReader> translated(const OptionValues& /*stated*/) {
    return nullptr;
  }
};

}  // namespace trainer
