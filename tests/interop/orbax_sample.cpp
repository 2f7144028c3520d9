// Writes a step, at the path given, with the types and shapes that no run of ours has yet.
// test_orbax.py knows its values: byte i of each array is i % 101, or i % 2 for booleans.
#include <deque>
#include <iostream>
#include <string>
#include <vector>

#include "step_format.h"

using namespace trainer;

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: orbax_sample STEP_FOLDER\n";
    return 2;
  }
  StateTree state{.scalars = {{{"scalars", "yes"}, true},
                              {{"scalars", "integer"}, -(int64_t{1} << 62U)},
                              {{"scalars", "real"}, 0.1},
                              {{"scalars", "it's \"文字\""}, "naïve 😀\n"}}};
  std::deque<std::vector<uint8_t>> memory;
  const auto add = [&](const StatePath& path, DType dtype, const Shape& shape) {
    std::vector<uint8_t>& bytes = memory.emplace_back(element_count(shape) * size_of(dtype));
    for (size_t index = 0; index < bytes.size(); ++index) {
      bytes[index] = index % (dtype == DType::boolean ? 2 : 101);
    }
    state.arrays.push_back({path, dtype, shape, Slice::whole(shape), bytes.data(), &host_memory()});
  };
  for (int number = 0; number <= static_cast<int>(DType::float64); ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const Shape& shape : {Shape{}, Shape{3}, Shape{5, 1, 31}, Shape{2, 0}}) {
      add({"types", std::string(name_of(dtype)), describe(shape)}, dtype, shape);
    }
  }
  add({"two chunks, one padded"}, DType::float32, {1001, 9001});
  for (int number = 0; number < 500; ++number) {
    add({"enough for two leaves", std::to_string(number)}, DType::int32, {1 + (number % 40)});
  }
  orbax::StepFormat().write(state, argv[1]);
}
