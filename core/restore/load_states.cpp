#include "restore/load_states.h"

#include <algorithm>
#include <format>
#include <map>
#include <vector>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/enlarged.h>
#include <trainer/sdk/checkpoint/packed_views.h>
#include <trainer/sdk/checkpoint/rearranged.h>

#include "mesh/agree.h"
#include "network/network.h"
#include "restore/data_position.h"
#include "restore/fill_state.h"
#include "state/same_everywhere.h"
#include "update/transforms.h"

namespace trainer {
namespace {

std::string some_of(const std::set<std::string>& names) {
  constexpr size_t shown = 4;
  std::string text;
  size_t count = 0;
  for (auto name = names.begin(); name != names.end() && count < shown; ++name, ++count) {
    text += (count == 0 ? "" : ", ") + *name;
  }
  return names.size() > shown ? std::format("{} and {} more", text, names.size() - shown) : text;
}

/// The array as a checkpoint's view has it.
StoredArray as_unpacked(const StateArray& array) {
  const StoredArray held{array.path, array.dtype, array.shape};
  return sdk::plain_form_of(held).value_or(held);
}

void check_fits(const StoredArray& stored, const StoredArray& array, const FoundCheckpoint& where) {
  const bool converts =
      sdk::is_real(stored.dtype) && sdk::is_real(array.dtype) && size_of(array.dtype) > 1;
  if (stored.shape != array.shape || (stored.dtype != array.dtype && !converts)) {
    throw Refusal(
        std::format("{} is {} {} in {}, but this configuration needs {} {}; leave out the options "
                    "of [model] and "
                    "[[transform]] that differ from the checkpoint's",
                    describe(array.path), name_of(stored.dtype), describe(stored.shape),
                    where.path().string(), name_of(array.dtype), describe(array.shape)));
  }
}

/// Gives the stored arrays the shapes that a larger vocabulary, or a transform, has given to ours.
void follow_growth(sdk::Enlarged& stored, const Assembly& assembly,
                   const Value& stored_vocabulary) {
  const int64_t vocabulary = assembly.vocab_size();
  const std::set<std::string> enlarged = assembly.transforms().enlarged_parameters();
  std::set<StatePath> tables;
  for (const Block* block : assembly.network().graph().blocks()) {
    for (const Site* site : block->sites) {
      tables.insert({"model", site->weight().name()});
    }
  }
  std::map<StatePath, StoredArray> before;
  for (const StoredArray& array : stored.arrays()) {
    before[array.path] = array;
  }
  for (const StateArray& held : assembly.state_arrays()) {
    const StoredArray array = as_unpacked(held);
    const StoredArray& old = before[array.path];
    const bool is_table = tables.contains(array.path);
    const auto may_become = [&](int64_t was, int64_t is) {
      return was == is || (was < is && ((Value(was) == stored_vocabulary && is == vocabulary) ||
                                        enlarged.contains(array.path.back())));
    };
    if (old.shape != array.shape && std::ranges::equal(old.shape, array.shape, may_become) &&
        array.path.front() != "transforms" && sdk::is_real(old.dtype) && size_of(old.dtype) > 1 &&
        (!is_table || old.shape.back() == array.shape.back())) {
      stored.enlarge(array.path, array.shape,
                     is_table ? sdk::Enlarged::Fill::mean_row : sdk::Enlarged::Fill::zeros);
    }
  }
}

void warn_of_idle_initialisers(const Options& model, const Settings& stored) {
  for (const Option* option : model.declared()) {
    const std::string& name = option->name();
    const Setting* told = setting_of(stored, "model." + name);
    if (!option->affects(OptionUse::loading_weights, true) &&
        (told == nullptr || told->value != model.value(name))) {
      model.warn_of_no_effect(name, "on weights that are loaded");
    }
  }
}

}  // namespace

LoadReport load_states(Assembly& assembly, FoundCheckpoint& checkpoint,
                       const std::set<std::string>& roots, bool strict, std::string_view remedy,
                       const std::set<std::string>& expected_to_lack) {
  World& world = assembly.world();
  require_same_files(world, "checkpoint", checkpoint.identify());
  const Settings theirs = checkpoint.settings();
  sdk::Enlarged grown(checkpoint.ours());
  follow_growth(grown, assembly, value_in(theirs, "model.vocab_size"));
  std::map<StatePath, const StoredArray*> stored;
  for (const StoredArray& array : grown.arrays()) {
    if (roots.contains(array.path.front())) {
      stored[array.path] = &array;
    }
  }

  sdk::Rearranged typed(grown);
  std::vector<StateArray> arrays;
  std::set<std::string> mine;
  for (const StateArray& held : assembly.state_arrays()) {
    const StoredArray array = as_unpacked(held);
    if (roots.contains(array.path.front())) {
      mine.insert(describe(array.path));
    }
    if (const auto found = stored.find(array.path); found != stored.end()) {
      check_fits(*found->second, array, checkpoint);
      typed.add_copy(*found->second, array.path, array.dtype);
      arrays.push_back(held);
    }
  }

  std::set<std::string> missing = unite(world, "loaded arrays", mine);
  std::set<std::string> unexpected;
  for (const auto& [path, array] : stored) {
    if (missing.erase(describe(path)) == 0) {
      unexpected.insert(describe(path));
    }
  }
  const auto report = [&](const std::set<std::string>& names, std::string_view fault,
                          std::string_view outcome) {
    if (names.empty()) {
      return;
    }
    const std::string text =
        std::format("{} {}: {}", checkpoint.path().string(), fault, some_of(names));
    if (strict) {
      throw Refusal(std::format("{}; {}", text, remedy));
    }
    log::warning(std::format("{}; {}", text, outcome));
  };
  std::erase_if(missing, [&](const std::string& path) { return expected_to_lack.contains(path); });
  report(missing, "lacks arrays that this configuration has", "they start afresh");
  report(unexpected, "has arrays that this configuration has no place for", "they are left out");
  if (roots.contains("model") && missing.empty() && world.rank() == 0) {
    warn_of_idle_initialisers(*assembly.configuration().component(Kind::model).options, theirs);
  }

  std::set<StatePath> filled_paths;
  sdk::PackedView packed(typed, checkpoint.whole());
  for (const StateArray& array : arrays) {
    filled_paths.insert(array.path);
    if (as_unpacked(array).path != array.path) {
      packed.add({array.path, array.dtype, array.shape});
    }
  }
  assembly.network().initialise(assembly.seed(), filled_paths);
  const FillReport filled = fill_state(assembly, arrays, &packed, Holders::all_alike);
  StatefulComponents components = assembly.stateful_components();
  std::erase_if(components, [&](const auto& one) { return !roots.contains(one.first.front()); });
  restore_components(components, typed.scalars());
  if (roots.contains("data")) {
    continue_data(assembly, typed.scalars());
  }
  return {filled.bytes_read, missing};
}

}  // namespace trainer
