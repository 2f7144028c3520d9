// A view of a model's files in which groups of stored tensors have become the weights they encode.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/box.h>

namespace trainer::hf {

class DecodedView final : public CheckpointReader {
 public:
  /// Writes the elements of a box, which is small.
  using Decode = std::function<void(const Slice&, std::span<std::byte>)>;

  /// Begins with all the tensors of `source`, which must outlive it.
  explicit DecodedView(CheckpointReader& source) : source_(&source) {
    for (const StoredArray& array : source.arrays()) {
      left_[array.path.front()] = array;
    }
  }

  bool has(const std::string& name) const { return left_.contains(name); }
  /// Takes a stored tensor out of the view. Nothing if it is not there.
  std::optional<StoredArray> take(const std::string& name) {
    auto found = left_.extract(name);
    return found ? std::optional(std::move(found.mapped())) : std::nullopt;
  }
  void add(StoredArray weight, Decode decode) {
    decoders_[weight.path] = {weight.dtype, std::move(decode)};
    arrays_.push_back(std::move(weight));
  }
  /// Call it last. The tensors that were not taken stay as they are.
  void keep_the_rest() {
    for (const auto& [name, array] : left_) {
      arrays_.push_back(array);
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return source_->scalars(); }
  const CheckpointFacts& facts() const override { return source_->facts(); }

  void read_all(std::span<const ArrayRead> reads) override {
    constexpr size_t slab_elements = size_t{1} << 20U;
    std::vector<ArrayRead> plain;
    for (const ArrayRead& read : reads) {
      const auto found = decoders_.find(read.path);
      if (found == decoders_.end()) {
        plain.push_back(read);
        continue;
      }
      std::span<std::byte> rest = read.destination;
      sdk::for_each_slab(read.slice, slab_elements, [&](const Slice& slab) {
        const size_t bytes = sdk::size_of(slab, found->second.first);
        found->second.second(slab, rest.first(bytes));
        rest = rest.subspan(bytes);
      });
    }
    source_->read_all(plain);
  }

 private:
  CheckpointReader* source_;
  std::map<std::string, StoredArray> left_;
  std::vector<StoredArray> arrays_;
  std::map<StatePath, std::pair<DType, Decode>> decoders_;
};

}  // namespace trainer::hf
