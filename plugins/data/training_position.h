// Keeps each source's place in its data over a resume that changes the mixture.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/state.h>

#include "rows/datasets.h"
#include "rows/mixture_history.h"
#include "sources.h"

namespace trainer::data {

class TrainingPosition final : public Stateful, public DataContinuation {
 public:
  /// `members` are those of `sources`. Without `can_change`, a change of their shares is refused.
  std::shared_ptr<const MixtureHistory> begin(const std::vector<Source>& sources,
                                              const std::vector<Member>& members, bool can_change);

  StateScalars save_state() const override;
  void restore_state(const StateScalars& scalars) override;
  void continue_from(const DataPosition& position) override;

 private:
  /// Rebuilds the history from the options, for a checkpoint that has none stored.
  std::optional<MixtureHistory> history_told_by(const DataPosition& position) const;

  std::vector<Ingredient> ingredients_;
  std::string fingerprint_;
  bool can_change_ = true;
  std::shared_ptr<MixtureHistory> history_;
  /// Between `restore_state` and `continue_from`.
  std::optional<MixtureHistory> restored_;
};

}  // namespace trainer::data
