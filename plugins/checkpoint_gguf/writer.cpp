#include "writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <format>

#include <trainer/sdk/checkpoint/finite.h>
#include <trainer/sdk/checkpoint/slabs.h>
#include <trainer/sdk/io/streamed_file.h>
#include <trainer/sdk/system/resources.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::gguf {
namespace {

using Bytes = std::span<const std::byte>;

void to_floats(DType dtype, Bytes elements, const Piece& piece, std::span<float> values) {
  if (dtype == DType::float32) {
    std::memcpy(values.data(), elements.data(), elements.size());
  } else if (dtype == DType::bfloat16) {
    ggml_bf16_to_fp32_row(reinterpret_cast<const ggml_bf16_t*>(elements.data()), values.data(),
                          std::ssize(values));
  } else {
    std::vector<double> wide(values.size());
    sdk::decode(dtype, elements, wide);
    std::ranges::copy(wide, values.begin());
  }
  if (piece.offset != 0 || piece.scale != 1 || piece.exponentiates) {
    for (float& value : values) {
      value = static_cast<float>((piece.exponentiates ? std::exp(value) : value + piece.offset) *
                                 piece.scale);
    }
  }
}

void describe_tensors(std::span<const Tensor> tensors, Header& header) {
  const std::unique_ptr<ggml_context, decltype(&ggml_free)> context(
      ggml_init({.mem_size = tensors.size() * ggml_tensor_overhead(), .no_alloc = true}),
      &ggml_free);
  for (const Tensor& tensor : tensors) {
    const Shape sizes(tensor.shape.rbegin(), tensor.shape.rend());
    gguf_add_tensor(header.get(),
                    ggml_set_name(ggml_new_tensor(context.get(), tensor.type,
                                                  static_cast<int>(sizes.size()), sizes.data()),
                                  tensor.name.c_str()));
  }
}

class TensorWriter {
 public:
  TensorWriter(const std::filesystem::path& path, CheckpointReader& source)
      : file_(path, sdk::Caching::keep), source_(&source) {}

  void write_header(const Header& header) {
    std::vector<std::byte> bytes(gguf_get_meta_size(header.get()));
    gguf_get_meta_data(header.get(), bytes.data());
    file_.append(bytes);
  }

  void write(const Tensor& tensor) {
    for (const Piece& piece : tensor.pieces) {
      if (piece.array == nullptr || piece.reordering) {
        const std::vector<float> values = values_of(piece, *source_);
        encode(tensor, DType::float32, as_bytes(std::span(values)), {});
      } else {
        sdk::read_in_slabs(*source_, *piece.array, [&](const Slice&, Bytes elements) {
          encode(tensor, piece.array->dtype, elements, piece);
        });
      }
    }
    constexpr size_t alignment = GGUF_DEFAULT_ALIGNMENT;
    file_.append(std::vector<std::byte>((alignment - (file_.size() % alignment)) % alignment));
  }

  void finish() { file_.sync(); }

 private:
  // Each block is quantized by itself, so the rows need not be told apart.
  void encode(const Tensor& tensor, DType dtype, Bytes elements, const Piece& piece) {
    constexpr size_t at_a_time = size_t{1} << 15U;
    const size_t size = size_of(dtype);
    const size_t count = elements.size() / size;
    const auto bytes_for = [&](size_t some) {
      return ggml_row_size(tensor.type, static_cast<int64_t>(some));
    };
    encoded_.resize(std::max(encoded_.size(), bytes_for(count)));
    sdk::TaskPool pool(threads_);
    for (size_t first = 0; first < count; first += at_a_time) {
      pool.add(0, [&, first] {
        thread_local std::vector<float> values;
        values.resize(std::min(at_a_time, count - first));
        to_floats(dtype, elements.subspan(first * size, values.size() * size), piece, values);
        if (!sdk::all_finite(DType::float32, as_bytes(std::span(values)))) {
          throw Error(std::format("{} holds a number that is not finite; export an earlier step",
                                  tensor.name));
        }
        std::byte* const out = &encoded_[bytes_for(first)];
        const size_t bytes =
            ggml_quantize_chunk(tensor.type, values.data(), out, 0, 1, std::ssize(values), nullptr);
        if (!ggml_validate_row_data(tensor.type, out, bytes)) {
          throw Error(std::format("{} holds a number that is too large for {}; choose --dtype=bf16",
                                  tensor.name, ggml_type_name(tensor.type)));
        }
      });
    }
    pool.finish();
    file_.append(std::span(encoded_).first(bytes_for(count)));
  }

  sdk::StreamedFile file_;
  CheckpointReader* source_;
  std::vector<std::byte> encoded_;
  int threads_ = sdk::usable_cores();
};

}  // namespace

std::vector<float> values_of(const Piece& piece, CheckpointReader& source) {
  if (piece.array == nullptr) {
    return piece.values;
  }
  const StoredArray& array = *piece.array;
  std::vector<std::byte> elements(sdk::size_of(array));
  source.read(array.path, Slice::whole(array.shape), elements);
  std::vector<float> values(element_count(array.shape));
  to_floats(array.dtype, elements, piece, values);
  return piece.reordering
             ? piece.reordering->apply(values, std::ssize(values) / array.shape.front())
             : values;
}

void write_file(Header& header, std::span<const Tensor> tensors, CheckpointReader& source,
                const std::filesystem::path& path) {
  describe_tensors(tensors, header);
  TensorWriter writer(path, source);
  writer.write_header(header);
  for (const Tensor& tensor : tensors) {
    writer.write(tensor);
  }
  writer.finish();
}

}  // namespace trainer::gguf
