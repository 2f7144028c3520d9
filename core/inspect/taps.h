#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "assembly/assembly.h"
#include "network/network.h"

namespace trainer {

/// A tensor of a pass, or of a step. It is valid only during the call that it is given to.
struct Sighting {
  /// Ends in .fwd for an activation, .bwd for its gradient and .grad for a parameter's; or begins
  /// with `input.`
  std::string name;
  at::Tensor tensor;
  /// False where another worker has the same elements, and counts them.
  bool counts = true;
  /// Of the micro-batch, among those of this worker; and its rows.
  int64_t micro_batch = 0;
  int64_t sequences = 0;
};

/// While it lives, `see` gets each tensor of the network's passes once, however often it is
/// computed.
class Taps {
 public:
  Taps(const Assembly& assembly, std::function<void(const Sighting&)> see);
  Taps(const Taps&) = delete;
  Taps& operator=(const Taps&) = delete;
  ~Taps() { assembly_->network().watch({}); }

  /// After the backward pass.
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
  /// By the batch's key.
  std::map<uint64_t, Seen> seen_;
};

}  // namespace trainer
