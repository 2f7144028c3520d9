#include "modelzoo/masks.h"

#include <algorithm>
#include <map>
#include <set>

namespace trainer::mdl::modelzoo {
namespace {

StatePath mask_of(StatePath path) {
  path.back() += mask_suffix;
  return path;
}

class Masked final : public CheckpointReader {
 public:
  explicit Masked(std::unique_ptr<CheckpointReader> stored)
      : stored_(std::move(stored)), arrays_(stored_->arrays()) {
    std::map<StatePath, Shape> booleans;
    for (const StoredArray& array : arrays_) {
      if (array.dtype == DType::boolean) {
        booleans[array.path] = array.shape;
      }
    }
    for (const StoredArray& array : arrays_) {
      if (const auto mask = booleans.find(mask_of(array.path));
          mask != booleans.end() && mask->second == array.shape) {
        masks_.insert(mask->first);
      }
    }
    std::erase_if(arrays_, [&](const StoredArray& array) { return masks_.contains(array.path); });
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return stored_->scalars(); }
  const CheckpointFacts& facts() const override { return stored_->facts(); }

  void read_all(std::span<const ArrayRead> reads) override {
    stored_->read_all(reads);
    for (const auto& [path, slice, elements] : reads) {
      if (!masks_.contains(mask_of(path))) {
        continue;
      }
      std::vector<std::byte> kept(element_count(slice.extent));
      stored_->read(mask_of(path), slice, kept);
      for (size_t index = 0; index < kept.size(); ++index) {
        if (kept[index] == std::byte{0}) {
          const size_t size = elements.size() / kept.size();
          std::ranges::fill(elements.subspan(index * size, size), std::byte{0});
        }
      }
    }
  }

 private:
  std::unique_ptr<CheckpointReader> stored_;
  std::vector<StoredArray> arrays_;
  std::set<StatePath> masks_;
};

}  // namespace

std::unique_ptr<CheckpointReader> with_masks_applied(std::unique_ptr<CheckpointReader> reader) {
  return std::make_unique<Masked>(std::move(reader));
}

}  // namespace trainer::mdl::modelzoo
