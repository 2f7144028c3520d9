// Records which source each sequence of a run comes from, through every change of the mixture.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace trainer::data {

/// A source and its weight, as the options of one start state them.
struct Ingredient {
  // Either of these identifies a source of an earlier start. The fingerprint may be unknown.
  std::string fingerprint;
  std::string paths_digest;
  double weight = 1;
};

/// Each change of the mixture begins a phase. Within a phase the sources take turns, each resuming
/// where it had stopped.
struct MixtureHistory {
  struct Origin {
    std::string fingerprint;
    std::string paths_digest;
    /// Keeps its shuffle apart from the others'; `alone` if it began as the only source.
    int64_t stream = 0;
  };
  struct Phase {
    int64_t first_row = 0;
    /// Those that take part, as indices of `origins`, and their weights, which add up to 1.
    std::vector<size_t> members;
    std::vector<double> weights;
    /// By origin: the sequences that earlier phases have taken.
    std::vector<int64_t> taken;
  };
  static constexpr int64_t alone = -1;

  /// With one phase.
  static MixtureHistory beginning_with(const std::vector<Ingredient>& ingredients);
  /// Throws Damage.
  static MixtureHistory parse(const std::string& text);
  std::string to_text() const;

  /// Makes these the members of the last phase, in their order. If they differ from its members, it
  /// begins a new phase at sequence `row` and returns true.
  bool change_at(int64_t row, const std::vector<Ingredient>& ingredients);

  /// Whether there has only ever been one source, so that the history need not be stored.
  bool is_plain() const { return phases.size() == 1 && origins.size() == 1; }

  std::vector<Origin> origins;
  std::vector<Phase> phases;
};

}  // namespace trainer::data
