#include "bitsandbytes.h"

#include <algorithm>
#include <cstring>
#include <format>

#include <trainer/sdk/checkpoint/slabs.h>

#include "config_fields.h"

namespace trainer::hf {
namespace {

constexpr std::string_view state_mark = ".quant_state.bitsandbytes__";

[[noreturn]] void refuse_tensor(const std::string& name, std::string_view fault) {
  throw Refusal(
      std::format("{} {}, so the weights are not as bitsandbytes saves them; download the "
                  "model again, or use the original weights",
                  name, fault));
}

/// Returns the tensor, which must have so many elements of this type.
StoredArray take_checked(DecodedView& view, const std::string& name, DType dtype, int64_t count) {
  const std::optional<StoredArray> array = view.take(name);
  if (!array) {
    refuse_tensor(name, "is missing");
  }
  if (array->dtype != dtype || array->shape.empty() || array->shape.front() != count ||
      element_count(array->shape) != count) {
    refuse_tensor(name, std::format("is {} {}, and not {} of {}", name_of(array->dtype),
                                    describe(array->shape), count, name_of(dtype)));
  }
  return *array;
}

/// The elements from `first` to `last`, both included, of a tensor that `take_checked` gave.
template <class Element>
std::vector<Element> read_range(CheckpointReader& source, const StoredArray& array, int64_t first,
                                int64_t last) {
  Slice box = Slice::whole(array.shape);
  box.start[0] = first;
  box.extent[0] = last - first + 1;
  std::vector<Element> elements(box.extent[0]);
  source.read(array.path, box, std::as_writable_bytes(std::span(elements)));
  return elements;
}

void write_as(DType dtype, const std::vector<float>& values, std::span<std::byte> destination) {
  if (dtype == DType::float32) {
    std::memcpy(destination.data(), values.data(), destination.size());
  } else {
    sdk::encode(std::vector<double>(values.begin(), values.end()), dtype, destination);
  }
}

/// Its blocks run through the flattened matrix. A byte has two codes, the first in its high half.
class FourBitWeight {
 public:
  FourBitWeight(DecodedView& view, CheckpointReader& source, const std::string& name,
                const StoredArray& state)
      : source_(&source) {
    constexpr int64_t longest_state = 1 << 16;
    const std::string& where = state.path.front();
    const int64_t length = std::clamp<int64_t>(element_count(state.shape), 1, longest_state);
    const auto text =
        read_range<char>(source, take_checked(view, where, DType::uint8, length), 0, length - 1);
    const Json parsed =
        sdk::interpret_json<Json>({text.data(), text.size()}, where, [&](const Json& json) {
          shape_ = json.at("shape").get<Shape>();
          offset_ = sdk::member_or(json, "nested_offset", 0.0F);
          return json;
        });
    if (shape_.size() != 2 || std::ranges::min(shape_) < 1 ||
        std::ranges::max(shape_) > extent_limit) {
      refuse_tensor(where, "does not describe a matrix");
    }
    const ConfigFields fields(parsed, where);
    const auto count_of = [](int64_t values, int64_t size) { return (values + size - 1) / size; };
    const auto table = [&](const std::string& part, int64_t size) {
      return read_range<float>(source, take_checked(view, name + part, DType::float32, size), 0,
                               size - 1);
    };
    block_ = fields.size("blocksize");
    const int64_t blocks = count_of(element_count(shape_), block_);
    codes_ = take_checked(view, name, DType::uint8, count_of(element_count(shape_), 2));
    shares_ = table(".quant_map", 16);
    const bool is_nested = fields.has("nested_blocksize");
    scales_ =
        take_checked(view, name + ".absmax", is_nested ? DType::uint8 : DType::float32, blocks);
    if (is_nested) {
      nested_block_ = fields.size("nested_blocksize");
      nested_shares_ = table(".nested_quant_map", 256);
      nested_scales_ = table(".nested_absmax", count_of(blocks, nested_block_));
    }
  }

  const Shape& shape() const { return shape_; }

  std::vector<float> read(const Slice& box) const {
    const auto start_of = [&](int64_t row) {
      return ((box.start[0] + row) * shape_[1]) + box.start[1];
    };
    const int64_t first = start_of(0);
    const int64_t last = start_of(box.extent[0] - 1) + box.extent[1] - 1;
    const auto pairs = read_range<uint8_t>(*source_, codes_, first / 2, last / 2);
    const std::vector<float> scales = read_scales(first / block_, last / block_);
    std::vector<float> values(element_count(box.extent));
    float* value = values.data();
    for (int64_t row = 0; row < box.extent[0]; ++row) {
      const int64_t end = start_of(row) + box.extent[1];
      for (int64_t index = start_of(row); index < end;) {
        const int64_t block = index / block_;
        const float scale = scales[block - (first / block_)];
        for (const int64_t stop = std::min(end, (block + 1) * block_); index < stop; ++index) {
          const unsigned pair = pairs[(index / 2) - (first / 2)];
          *value++ = shares_[index % 2 == 0 ? pair >> 4U : pair & 15U] * scale;
        }
      }
    }
    return values;
  }

 private:
  std::vector<float> read_scales(int64_t first, int64_t last) const {
    if (nested_block_ == 0) {
      return read_range<float>(*source_, scales_, first, last);
    }
    std::vector<float> scales;
    for (const uint8_t code : read_range<uint8_t>(*source_, scales_, first, last)) {
      const float centred =
          nested_shares_[code] * nested_scales_[(first + std::ssize(scales)) / nested_block_];
      scales.push_back(centred + offset_);
    }
    return scales;
  }

  CheckpointReader* source_;
  Shape shape_;
  int64_t block_ = 0;
  StoredArray codes_;
  StoredArray scales_;
  std::vector<float> shares_;
  // Under double quantization the scales are bytes, with blocks and scales of their own.
  int64_t nested_block_ = 0;
  float offset_ = 0;
  std::vector<float> nested_shares_;
  std::vector<float> nested_scales_;
};

/// Each row has its largest magnitude in the tensor `SCB`.
void add_eight_bit_weight(DecodedView& view, CheckpointReader& source, const std::string& layer,
                          DType dtype) {
  const std::optional<StoredArray> codes = view.take(layer + ".weight");
  if (!codes || codes->dtype != DType::int8 || codes->shape.size() != 2) {
    refuse_tensor(layer + ".weight", "is not a matrix of int8");
  }
  const StoredArray scales = take_checked(view, layer + ".SCB", DType::float32, codes->shape[0]);
  view.take(layer + ".weight_format");
  view.add({codes->path, dtype, codes->shape},
           [&source, path = codes->path, scales, dtype](const Slice& box,
                                                        std::span<std::byte> destination) {
             std::vector<int8_t> bytes(element_count(box.extent));
             source.read(path, box, std::as_writable_bytes(std::span(bytes)));
             const auto largest =
                 read_range<float>(source, scales, box.start[0], box.start[0] + box.extent[0] - 1);
             std::vector<float> values(bytes.size());
             for (size_t index = 0; index < bytes.size(); ++index) {
               values[index] =
                   static_cast<float>(bytes[index]) * largest[index / box.extent[1]] * (1 / 127.0F);
             }
             write_as(dtype, values, destination);
           });
}

}  // namespace

void add_bitsandbytes_weights(DecodedView& view, CheckpointReader& source, DType dtype) {
  for (const StoredArray& array : source.arrays()) {
    const std::string& key = array.path.front();
    if (key.ends_with(".SCB")) {
      add_eight_bit_weight(view, source, key.substr(0, key.rfind('.')), dtype);
    } else if (const size_t mark = key.find(state_mark); mark != std::string::npos) {
      const FourBitWeight weight(view, source, key.substr(0, mark), array);
      view.add({{key.substr(0, mark)}, dtype, weight.shape()},
               [weight, dtype](const Slice& box, std::span<std::byte> destination) {
                 write_as(dtype, weight.read(box), destination);
               });
    }
  }
}

}  // namespace trainer::hf
