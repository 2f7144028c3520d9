#include "storage_testing.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <span>
#include <sstream>
#include <utility>

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

constexpr int64_t weight_elements = 300;

}  // namespace

doctest::Contains containing(const std::string& part) {
  return doctest::Contains(part.c_str());
}

doctest::String text(const std::string& whole) {
  return whole.c_str();
}

std::string contents_of(const fs::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

void overwrite(const fs::path& file, std::string_view bytes) {
  fs::remove(file);  // Truncating instead would make ext4 flush the file, which is slow.
  std::ofstream(file, std::ios::binary) << bytes;
}

std::string names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  std::string joined;
  for (const std::string& name : names) {
    if (!name.starts_with('.')) {
      joined += joined.empty() ? name : " " + name;
    }
  }
  return joined;
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

int SyncHook::sync(const fs::path& path, int descriptor) {
  if (const int code = hook_(path)) {
    errno = code;
    return -1;
  }
  return FileSystem::sync(path, descriptor);
}

OwnedState::OwnedState(std::string_view run_id) {
  tree.scalars[{"run", "id"}] = run_id;
}

std::string& OwnedState::add(StatePath path, DType dtype, const Shape& shape,
                             std::string elements) {
  std::string& kept = memory_.emplace_back(std::move(elements));
  tree.arrays.push_back(
      {std::move(path), dtype, shape, Slice::whole(shape), kept.data(), &host_memory()});
  REQUIRE(tree.arrays.back().bytes() == kept.size());
  return kept;
}

std::string read_array(CheckpointReader& reader, const StatePath& path,
                       const std::optional<Slice>& slice) {
  const auto array = std::ranges::find(reader.arrays(), path, &StoredArray::path);
  REQUIRE_MESSAGE(array != reader.arrays().end(), describe(path));
  const Slice box = slice.value_or(Slice::whole(array->shape));
  std::string bytes(element_count(box.extent) * size_of(array->dtype), '?');
  reader.read(path, box, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string ToyRun::weight_at(int64_t step) {
  std::vector<float> values(weight_elements);
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = static_cast<float>(step) + (static_cast<float>(index) / 512);
  }
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

ToyRun::ToyRun(Checkpointer& checkpointer, const fs::path& run_dir, std::optional<int64_t> restored,
               std::string_view run_id)
    : checkpointer_(&checkpointer),
      state_(run_id),
      elements_(&state_.add(weight, DType::float32, {weight_elements}, weight_at(0))) {
  std::optional<StoredCheckpoint> start;
  for (const StoredCheckpoint& stored : checkpointer.list(run_dir, std::string(run_id))) {
    if (stored.step == restored) {
      start = stored;
    }
  }
  REQUIRE(start.has_value() == restored.has_value());
  checkpointer.claim({.run_dir = run_dir,
                      .run_id = std::string(run_id),
                      .run_began = began,
                      .state_bytes = elements_->size(),
                      .evaluates = true});
  checkpointer.start(start);
}

ToyRun::~ToyRun() {
  checkpointer_->wait_durable();
}

void ToyRun::advance_to(int64_t step) {
  checkpointer_->wait_copied();
  step_ = step;
  state_.tree.scalars[{"step"}] = step;
  std::ranges::copy(weight_at(step), elements_->begin());
}

void ToyRun::begin_save() {
  checkpointer_->save({.state = &state_.tree, .step = step_, .tiers = tiers});
}

SaveOutcome ToyRun::finish_save() {
  checkpointer_->wait_durable();
  const std::vector<SaveOutcome> outcomes = checkpointer_->take_outcomes();
  REQUIRE(outcomes.size() == 1);
  return outcomes.front();
}

SaveOutcome ToyRun::save_at(int64_t step) {
  advance_to(step);
  begin_save();
  return finish_save();
}

}  // namespace trainer::testing
