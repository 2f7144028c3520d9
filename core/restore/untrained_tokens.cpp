#include "restore/untrained_tokens.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/untrained_rows.h>

namespace trainer {
namespace {

/// For each table, which of its rows the first sequences of the data use.
std::map<const Parameter*, std::vector<bool>> rows_in_use(const TokenTables& tables,
                                                          const Dataset& training, int64_t length,
                                                          int64_t vocab_size) {
  constexpr int64_t most_tokens = int64_t{1} << 24U;
  const int64_t most = std::max<int64_t>(1, most_tokens / length);
  std::map<const Parameter*, std::vector<bool>> used;
  std::vector<bool>& inputs = used[tables.embedding] = std::vector<bool>(vocab_size);
  std::vector<bool>& outputs = used[tables.head] = std::vector<bool>(vocab_size);
  std::vector<int64_t> tokens(length);
  std::vector<int64_t> targets(length);
  std::vector<int64_t> positions(length);
  std::vector<int64_t> segments(length);
  std::vector<float> weights(length);
  const auto note = [&](std::vector<bool>& rows, int64_t id) {
    if (id >= 0 && id < vocab_size) {  // The step that meets any other says what is wrong.
      rows[id] = true;
    }
  };
  for (int64_t number = 0; number < std::min(most, training.rows().value_or(most)); ++number) {
    training.read(number, {tokens, targets, weights, positions, segments});
    for (int64_t place = 0; place < length && segments[place] != 0; ++place) {
      note(inputs, tokens[place]);
      note(outputs, weights[place] > 0 ? targets[place] : -1);
    }
  }
  used.erase(nullptr);
  return used;
}

}  // namespace

std::vector<int64_t> untrained_tokens(FoundCheckpoint& source, const TokenTables& tables,
                                      const Dataset& training, const Assembly& assembly) {
  const Tokenizer* tokenizer = assembly.data().tokenizer();
  const int64_t known = tokenizer != nullptr ? tokenizer->vocab_size() : 0;
  const std::vector<StoredArray>& arrays = source.ours().arrays();
  std::set<int64_t> found;
  for (const auto& [table, used] :
       rows_in_use(tables, training, assembly.sequence_length(), assembly.vocab_size())) {
    const auto stored =
        std::ranges::find(arrays, StatePath{"model", table->name()}, &StoredArray::path);
    if (stored == arrays.end() || stored->shape.size() != 2 || !sdk::is_real(stored->dtype) ||
        element_count(stored->shape) == 0) {
      continue;  // Loading says what is wrong.
    }
    std::vector<int64_t> old;
    for (int64_t id = 0; id < std::ssize(used); ++id) {
      if (id >= stored->shape[0] && (used[id] || id < known)) {
        found.insert(id);
      } else if (used[id]) {
        old.push_back(id);
      }
    }
    std::ranges::copy(sdk::untrained_rows(source.ours(), *stored, old),
                      std::inserter(found, found.end()));
  }
  return {found.begin(), found.end()};
}

}  // namespace trainer
