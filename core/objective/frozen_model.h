// A second model beside the one being trained: a teacher, or a reference. Each worker has all of
// it.
#pragma once

#include <functional>
#include <string>

#include <trainer/api/tensor/model.h>

#include "assembly/assembly.h"
#include "restore/found_checkpoint.h"

namespace trainer {

/// Returns the settings that run the model in a checkpoint, with its transforms and its tokenizer.
using SettingsToRun = std::function<Settings(FoundCheckpoint&)>;

class FrozenModel {
 public:
  /// Declares it, for the backend, the precision and the sequence length of `main`. That must be
  /// declared as far as its network.
  /// For `generation` it holds its weights only in the type that it multiplies in. For `evaluation`
  /// it rounds as a network that is being trained does.
  FrozenModel(const Assembly& main, Catalog& catalog, const Settings& settings, Purpose purpose);

  /// Throws a Refusal unless it can take the micro-batches of `main`, with the same tokens.
  void check_beside(const Assembly& main) const;

  /// Call one of these once `main` is allocated.
  void load(FoundCheckpoint& checkpoint);
  /// Gives it the weights with which a run of its settings begins.
  void load_as_begun(Catalog& catalog);

  Network& network() const { return assembly_.network(); }

 private:
  Configuration configuration_;
  Assembly assembly_;
};

/// Reads all of a checkpoint's weights, as they are stored.
std::string digest_of_weights(FoundCheckpoint& checkpoint);

}  // namespace trainer
