#include "dequantized.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include <trainer/sdk/checkpoint/slabs.h>

namespace trainer::hf {
namespace {

constexpr const char* quantization_key = "quantization_config";
constexpr int64_t mxfp4_block = 32;

Shape fp8_block_in(const ConfigFields& quantization) {
  const Json& sizes = quantization["weight_block_size"];
  const auto is_size = [](const Json& size) {
    return size.is_number_integer() && size > 0 && size <= extent_limit;
  };
  if (!sizes.is_array() || sizes.size() != 2 || !std::ranges::all_of(sizes, is_size)) {
    quantization.refuse("weight_block_size",
                        "expected the two sizes of a block, such as [128, 128]");
  }
  return sizes.get<Shape>();
}

struct Quantized {
  StoredArray values;
  StoredArray scales;
};

class Dequantized final : public CheckpointReader {
 public:
  /// `fp8_block` is empty for MXFP4.
  Dequantized(CheckpointReader& source, Shape fp8_block)
      : source_(&source), fp8_block_(std::move(fp8_block)) {
    std::map<std::string, StoredArray> left;
    for (const StoredArray& array : source.arrays()) {
      left[array.path.front()] = array;
    }
    for (const StoredArray& array : source.arrays()) {
      const std::string& name = array.path.front();
      const std::string stem = name.substr(0, name.rfind("_blocks"));
      const std::string scales = is_fp8() ? name + "_scale_inv" : stem + "_scales";
      if ((is_fp8() || stem != name) && left.contains(name) && left.contains(scales)) {
        add(is_fp8() ? name : stem, {left.extract(name).mapped(), left.extract(scales).mapped()});
      }
    }
    for (const auto& [name, array] : left) {
      if (is_fp8() && size_of(array.dtype) == 1 && sdk::is_real(array.dtype)) {
        throw Refusal(std::format(
            "{0} is in fp8, but {0}_scale_inv is missing; download the model again", name));
      }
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
      const auto found = quantized_.find(read.path);
      if (found == quantized_.end()) {
        plain.push_back(read);
        continue;
      }
      std::span<std::byte> rest = read.destination;
      sdk::for_each_slab(read.slice, slab_elements, [&](const Slice& slab) {
        const size_t bytes = sdk::size_of(slab, DType::bfloat16);
        sdk::encode(is_fp8() ? read_fp8(found->second, slab) : read_mxfp4(found->second, slab),
                    DType::bfloat16, rest.first(bytes));
        rest = rest.subspan(bytes);
      });
    }
    source_->read_all(plain);
  }

 private:
  bool is_fp8() const { return !fp8_block_.empty(); }

  void add(const std::string& name, Quantized stored) {
    Shape shape = stored.values.shape;
    Shape blocks;
    if (is_fp8() && shape.size() == 2 && sdk::is_real(stored.values.dtype) &&
        sdk::is_real(stored.scales.dtype)) {
      blocks = sdk::grid_of(shape, fp8_block_).extent;
    } else if (!is_fp8() && shape.size() == 4 && shape[3] == mxfp4_block / 2 &&
               stored.values.dtype == DType::uint8 && stored.scales.dtype == DType::uint8) {
      shape.pop_back();
      blocks = shape;
      shape.back() *= mxfp4_block;
    }
    if (blocks.empty() || stored.scales.shape != blocks) {
      throw Refusal(std::format(
          "{} and {} are not quantized as {} says; use the {} that belongs to these weights",
          stored.values.path.front(), stored.scales.path.front(), quantization_key, config_file));
    }
    arrays_.push_back({{name}, DType::bfloat16, std::move(shape)});
    quantized_[{name}] = std::move(stored);
  }

  std::vector<double> read_fp8(const Quantized& stored, const Slice& box) const {
    std::vector<double> values = sdk::read_reals(*source_, stored.values, box);
    const std::vector<double> scales =
        sdk::read_reals(*source_, stored.scales, Slice::whole(stored.scales.shape));
    double* value = values.data();
    for (int64_t row = box.start[0]; row < box.start[0] + box.extent[0]; ++row) {
      const double* const its_scales = &scales[row / fp8_block_[0] * stored.scales.shape[1]];
      for (int64_t column = box.start[1]; column < box.start[1] + box.extent[1];
           ++column, ++value) {
        *value = static_cast<float>(*value * its_scales[column / fp8_block_[1]]);
      }
    }
    return values;
  }

  // A byte holds two numbers, the first in its low half. A block's scale is a biased exponent.
  std::vector<double> read_mxfp4(const Quantized& stored, const Slice& box) const {
    constexpr std::array<double, 16> numbers{0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                             -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    Slice rows{{box.start[0], box.start[1], 0},
               {box.extent[0], box.extent[1], stored.scales.shape[2]}};
    std::vector<double> scales = sdk::read_reals(*source_, stored.scales, rows);
    for (double& scale : scales) {
      scale = std::ldexp(1.0, static_cast<int>(scale) - 127);
    }
    rows.start.push_back(0);
    rows.extent.push_back(mxfp4_block / 2);
    std::vector<std::byte> bytes(element_count(rows.extent));
    source_->read(stored.values.path, rows, bytes);

    std::vector<double> values;
    values.reserve(element_count(box.extent));
    for (int64_t row = 0; row < box.extent[0] * box.extent[1]; ++row) {
      const int64_t first = (row * rows.extent[2] * mxfp4_block) + box.start[2];
      for (int64_t index = first; index < first + box.extent[2]; ++index) {
        const auto pair = std::to_integer<unsigned>(bytes[index / 2]);
        values.push_back(numbers.at(index % 2 == 0 ? pair & 15U : pair >> 4U) *
                         scales[index / mxfp4_block]);
      }
    }
    return values;
  }

  CheckpointReader* source_;
  Shape fp8_block_;
  std::vector<StoredArray> arrays_;
  std::map<StatePath, Quantized> quantized_;
};

}  // namespace

void check_quantization(const ConfigFields& config, const Family* family, bool is_multimodal) {
  if (config[quantization_key].is_null()) {
    return;
  }
  const ConfigFields quantization = config.inner(quantization_key);
  const Json& method = quantization["quant_method"];
  // An export would carry some of their tensors along, still quantized.
  const bool has_other_parts =
      is_multimodal || family == nullptr || family->has_key("linear_num_key_heads");
  if (has_other_parts || (method != "fp8" && (method != "mxfp4" || !family->interleaves_experts))) {
    config.refuse(quantization_key,
                  "these quantised weights cannot be read; use the original ones");
  }
  if (method == "fp8") {
    fp8_block_in(quantization);
  }
}

std::unique_ptr<CheckpointReader> dequantized(CheckpointReader& source,
                                              const ConfigFields& config) {
  const ConfigFields quantization = config.inner(quantization_key);
  return std::make_unique<Dequantized>(
      source, quantization["quant_method"] == "fp8" ? fp8_block_in(quantization) : Shape());
}

}  // namespace trainer::hf
