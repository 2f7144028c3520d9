// Prints the median GFLOP/s of a large oneDNN product with packed weights, in fp32 or bf16: the
// rate that a training step would have if it did nothing else. Prints nothing without bf16 support.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <string_view>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

namespace {

using Memory = dnnl::memory;
using Clock = std::chrono::steady_clock;

constexpr Memory::dim size = 2048;

// Zeros would draw less power, and so run at a higher clock than real values.
Memory random_matrix(const Memory::desc& layout, dnnl::stream& stream) {
  Memory plain({{size, size}, Memory::data_type::f32, Memory::format_tag::ab}, stream.get_engine());
  std::mt19937 generator(0);
  std::normal_distribution<float> normal;
  std::generate_n(static_cast<float*>(plain.get_data_handle()), size * size,
                  [&] { return normal(generator); });
  Memory matrix(layout, stream.get_engine());
  dnnl::reorder(plain, matrix).execute(stream, plain, matrix);
  return matrix;
}

}  // namespace

int main(int argc, char** argv) {
  const bool bf16 = argc > 1 && std::string_view(argv[1]) == "bf16";
  const auto square = [bf16](Memory::format_tag format) {
    return Memory::desc({size, size}, bf16 ? Memory::data_type::bf16 : Memory::data_type::f32,
                        format);
  };
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const dnnl::matmul::primitive_desc chosen(engine, square(Memory::format_tag::ab),
                                            square(Memory::format_tag::any),
                                            square(Memory::format_tag::ab), {}, true);
  if (!chosen) {
    return 0;
  }
  const dnnl::matmul product(chosen);
  const std::unordered_map<int, Memory> arguments{
      {DNNL_ARG_SRC, random_matrix(chosen.src_desc(), stream)},
      {DNNL_ARG_WEIGHTS, random_matrix(chosen.weights_desc(), stream)},
      {DNNL_ARG_DST, random_matrix(chosen.dst_desc(), stream)}};

  std::vector<double> seconds;
  for (const auto end = Clock::now() + std::chrono::seconds(2); Clock::now() < end;) {
    const auto start = Clock::now();
    product.execute(stream, arguments);
    stream.wait();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  std::printf("%.1f\n", 2e-9 * size * size * size / seconds[seconds.size() / 2]);
}
