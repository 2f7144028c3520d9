// Shows the debugging tools each tensor that the network computes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "assembly/assembly.h"
#include "network/network.h"

namespace trainer {

/// A tensor of a micro-batch or of a step. It is valid only during the call that it is given to.
struct Sighting {
  /// Ends in `.fwd` for an activation, `.bwd` for its gradient and `.grad` for a parameter's
  /// gradient. An input's name begins with `input.` instead.
  std::string name;
  at::Tensor tensor;
  /// False where another worker has the same elements, and counts them.
  bool counts = true;
  /// The micro-batch's index among those of this worker, and its number of sequences.
  int64_t micro_batch = 0;
  int64_t sequences = 0;
  /// Null unless the micro-batch has no padding, and so a row for each token.
  std::shared_ptr<const RowCut> joined;

  /// Whether `tensor` has such rows.
  bool is_by_token() const;
  /// Returns `tensor` as [sequences, tokens, ...], with zeros for what was not computed.
  at::Tensor padded() const;
};

/// While a Taps lives, `see` gets each tensor once, however often that tensor is recomputed.
class Taps {
 public:
  Taps(const Assembly& assembly, std::function<void(const Sighting&)> see);
  Taps(const Taps&) = delete;
  Taps& operator=(const Taps&) = delete;
  ~Taps() { assembly_->network().watch({}); }

  /// Shows the parameters' gradients. Call it after the backward pass.
  void see_gradients() const;

 private:
  struct Seen {
    int64_t micro_batch = 0;
    std::set<std::string> forward;
    std::set<std::string> backward;
  };

  void take(const Shown& shown, const Batch& batch);
  void see_inputs(const Batch& batch, const Sighting& like) const;

  const Assembly* assembly_;
  std::function<void(const Sighting&)> see_;
  /// The key is that of the micro-batch.
  std::map<uint64_t, Seen> seen_;
};

}  // namespace trainer
