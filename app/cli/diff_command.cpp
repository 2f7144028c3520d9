// `ckpt diff`: compares two checkpoints.
#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <map>
#include <set>

#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/slabs.h>

#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "observe/text.h"
#include "restore/checkpoint_finder.h"

namespace trainer {
namespace {

/// One of the two checkpoints, without what only tells which run wrote it and when.
struct Side {
  explicit Side(CheckpointReader& its_reader) : reader(&its_reader) {
    for (const StoredArray& array : reader->arrays()) {
      arrays[array.path] = &array;
      forms[array.path] = std::format("{} {}", name_of(array.dtype), describe(array.shape));
    }
    for (const auto& [path, value] : reader->scalars()) {
      if (path.front() != "run") {
        forms[path] = value.to_toml();
      }
    }
    forms.insert(reader->facts().empty_leaves.begin(), reader->facts().empty_leaves.end());
  }

  std::string form_of(const StatePath& path) const {
    return forms.contains(path) ? forms.at(path) : "absent";
  }

  CheckpointReader* reader;
  std::map<StatePath, const StoredArray*> arrays;
  /// An array's type and shape, or any other leaf's value.
  std::map<StatePath, std::string> forms;
};

struct Distance {
  int64_t elements = 0;
  /// The largest difference. It is NaN if only one side is NaN.
  double largest = 0;

  /// Elements of one type differ if their bits do.
  void add(DType dtype, std::span<const std::byte> ours, DType other,
           std::span<const std::byte> theirs) {
    constexpr size_t block = 1024;
    std::array<double, block> left{};
    std::array<double, block> right{};
    const size_t count = ours.size() / size_of(dtype);
    for (size_t done = 0; done < count; done += block) {
      const size_t length = std::min(block, count - done);
      const auto part = [&](std::span<const std::byte> all, DType type, size_t first, size_t many) {
        return all.subspan((done + first) * size_of(type), many * size_of(type));
      };
      const auto have_same_bits = [&](size_t first, size_t many) {
        return dtype == other &&
               std::ranges::equal(part(ours, dtype, first, many), part(theirs, other, first, many));
      };
      if (have_same_bits(0, length)) {
        continue;
      }
      sdk::decode(dtype, part(ours, dtype, 0, length), std::span(left).first(length));
      sdk::decode(other, part(theirs, other, 0, length), std::span(right).first(length));
      for (size_t index = 0; index < length; ++index) {
        if (dtype == other ? !have_same_bits(index, 1) : left[index] != right[index]) {
          const double gap = std::abs(left[index] - right[index]);
          largest = std::isnan(gap) ? gap : std::max(largest, gap);
          ++elements;
        }
      }
    }
  }
};

std::optional<Distance> distance_at(const StatePath& path, const Side& one, const Side& other) {
  if (!one.arrays.contains(path) || !other.arrays.contains(path) ||
      one.arrays.at(path)->shape != other.arrays.at(path)->shape) {
    return std::nullopt;
  }
  const StoredArray& array = *one.arrays.at(path);
  const DType other_type = other.arrays.at(path)->dtype;
  Distance distance;
  std::vector<std::byte> theirs;
  sdk::read_in_slabs(*one.reader, array, [&](const Slice& slab, std::span<const std::byte> ours) {
    theirs.resize(sdk::size_of(slab, other_type));
    other.reader->read(path, slab, theirs);
    distance.add(array.dtype, ours, other_type, theirs);
  });
  return distance;
}

}  // namespace

ExitCode diff_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  check_overrides(OptionUse::translating, invocation);
  CheckpointFinder finder(*invocation.catalog, line.overrides);
  FoundCheckpoint first = finder.open(line.operand);
  FoundCheckpoint second = finder.open(line.second_operand);
  const auto paths_of = [](const FoundCheckpoint& checkpoint) {
    std::set<StatePath> paths;
    for (const StoredArray& array : checkpoint.whole().arrays()) {
      paths.insert(array.path);
    }
    return paths;
  };
  const bool translates = paths_of(first) != paths_of(second);
  const Side a(translates ? first.ours() : first.whole());
  const Side b(translates ? second.ours() : second.whole());

  std::map<StatePath, std::string> leaves = a.forms;
  leaves.insert(b.forms.begin(), b.forms.end());
  std::vector<Fields> differences;
  for (const auto& [path, form] : leaves) {
    const std::optional<Distance> distance = distance_at(path, a, b);
    if (a.form_of(path) == b.form_of(path) && (!distance || distance->elements == 0)) {
      continue;
    }
    const auto shown = [&](const std::string& text) { return line.json ? text : abridged(text); };
    const Value none = line.json ? Value() : Value("");
    differences.push_back(
        {{"key", describe(path)},
         {"a", shown(a.form_of(path))},
         {"b", shown(b.form_of(path))},
         {"elements", distance ? distance->elements : none},
         {"largest", !distance   ? none
                     : line.json ? Value(distance->largest)
                                 : Value(std::format("{:.3g}", distance->largest))}});
  }
  print_records(differences, line.json);
  if (!line.json) {
    print(differences.empty()
              ? std::format("the states are identical, in all {} leaves\n", leaves.size())
              : std::format("{} of {} leaves differ\n", differences.size(), leaves.size()));
  }
  return differences.empty() ? ExitCode::done : ExitCode::failed;
}

}  // namespace trainer
