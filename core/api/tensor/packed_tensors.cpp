#include <trainer/api/tensor/packed_tensors.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

namespace trainer {

at::Tensor unpacked(const at::Tensor& bytes, Packing packing, int64_t columns) {
  const at::Tensor blocks = bytes.reshape({-1, block_bytes(packing)});
  const at::Tensor scales = blocks.narrow(1, 0, packed_scale_bytes).view(at::kFloat);
  at::Tensor codes = blocks.slice(1, packed_scale_bytes).to(at::kInt);
  if (packing == Packing::nf4) {
    const at::Tensor halves = codes.reshape({-1, 16});
    codes = at::cat({halves, halves.bitwise_right_shift(4)}, 1);
  }
  const std::array shares = shares_of_codes(packing);
  const at::Tensor table = at::tensor(at::ArrayRef<float>(shares)).to(bytes.device());
  Shape sizes = bytes.sizes().vec();
  sizes.back() = sizes.back() / block_bytes(packing) * packed_block;
  return table.index_select(0, codes.flatten())
      .view({-1, packed_block})
      .mul_(scales)
      .view(sizes)
      .narrow(-1, 0, columns)
      .contiguous();
}

}  // namespace trainer
