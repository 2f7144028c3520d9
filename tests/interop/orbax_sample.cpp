// Writes a step, at the path given, with the types, shapes and cuts that no run of ours has yet.
// test_orbax.py knows its values: byte i of each array is i % 101, or i % 2 for booleans.
#include <deque>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/box.h>

#include "step_format.h"
#include "thread_workers.h"

using namespace trainer;

namespace {

constexpr int workers = 4;

class Sample {
 public:
  void add(int rank, const StatePath& path, DType dtype, const Shape& shape, const Slice& slice) {
    std::vector<uint8_t>& bytes = memory_.emplace_back();
    const size_t size = size_of(dtype);
    if (element_count(shape) > 0) {
      sdk::for_each_run(Slice::whole(shape), slice, [&](const sdk::Run& run) {
        for (size_t index = run.source * size; index < (run.source + run.length) * size; ++index) {
          bytes.push_back(index % (dtype == DType::boolean ? 2 : 101));
        }
      });
    }
    states[rank].arrays.push_back({path, dtype, shape, slice, bytes.data(), &host_memory()});
  }

  void add_whole(int rank, const StatePath& path, DType dtype, const Shape& shape) {
    add(rank, path, dtype, shape, Slice::whole(shape));
  }

  /// One tile for each worker, between these edges.
  void add_cut(const std::string& name, const Shape& rows, const Shape& columns) {
    int rank = 0;
    for (size_t row = 1; row < rows.size(); ++row) {
      for (size_t column = 1; column < columns.size(); ++column) {
        add(rank++, {"model", name}, DType::float32, {rows.back(), columns.back()},
            {{rows[row - 1], columns[column - 1]},
             {rows[row] - rows[row - 1], columns[column] - columns[column - 1]}});
      }
    }
  }

  std::vector<StateTree> states{workers};

 private:
  std::deque<std::vector<uint8_t>> memory_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: orbax_sample STEP_FOLDER\n";
    return 2;
  }
  Sample sample;
  sample.states[0].scalars = {{{"scalars", "yes"}, true},
                              {{"scalars", "integer"}, -(int64_t{1} << 62U)},
                              {{"scalars", "real"}, 0.1},
                              {{"scalars", "it's \"文字\""}, "naïve 😀\n"}};
  for (int number = 0; number <= static_cast<int>(DType::float64); ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const Shape& shape : {Shape{}, Shape{3}, Shape{5, 1, 31}, Shape{2, 0}}) {
      sample.add_whole(number % workers, {"types", std::string(name_of(dtype)), describe(shape)},
                       dtype, shape);
    }
  }
  sample.add_whole(1, {"several chunks, one padded"}, DType::float32, {1009, 301});
  for (int number = 0; number < 500; ++number) {
    sample.add_whole(number % workers, {"enough for several leaves", std::to_string(number)},
                     DType::int32, {1 + (number % 40)});
  }
  sample.add_cut("rows", {0, 26, 52, 78, 102}, {0, 9});
  sample.add_cut("columns", {0, 10}, {0, 8, 16, 24, 29});
  sample.add_cut("irregular rows", {0, 12565, 25129, 37694, 50258}, {0, 16});
  sample.add_cut("irregular in both", {0, 211, 600}, {0, 97, 500});

  const std::filesystem::path step = argv[1];
  const std::filesystem::path scratch = step.parent_path() / ".scratch";
  std::filesystem::create_directories(scratch);
  testing::ThreadWorkers threads(workers);
  threads.run([&](int rank) {
    sdk::Team team(threads.coordinator(rank), "sample", scratch);
    team.together(
        [&] { orbax::StepFormat().write(sdk::share_of(sample.states[rank], team), step, team); });
  });
  std::filesystem::remove_all(scratch);
}
