// What the processes of an elastic run tell its registrar, and hear from it.
//
// A worker's *seat* is its rank with every host present. A *generation* is the whole replicas that
// train together for a while, and within it they have the ranks from 0 up.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::elastic {

struct Formation {
  int64_t generation = 0;
  /// The seats and the pids are listed by rank.
  std::vector<int64_t> seats;
  std::vector<int64_t> pids;
  /// What failed since the last generation; empty if this one only takes more workers in.
  std::string cause;
  /// The time since the last generation ended.
  double waited_seconds = 0;
  /// An earlier generation has got as far as training.
  bool has_begun = false;
  /// One of its workers has state in memory.
  bool has_state = false;
  /// Unless it is empty, the run is to save its state, and then fail for this reason.
  std::string final_failure;
};

struct Notice {
  enum class Kind : uint8_t {
    beat,  ///< A heartbeat, in either direction. A worker's has its `step`.

    // A launcher sends these.
    host,   ///< Its greeting: `number` is its node rank, and `text` its shape.
    ended,  ///< The worker `pid` at the seat `number` is gone, as `text` says.

    // A worker sends these.
    worker,  ///< Its greeting: it is `pid`, at the seat `number`.
    ready,   ///< For the next generation, in replicas of `number`. `text` is why it broke the last.
    running,   ///< It leads, and has begun to train in the run folder `text`.
    stopping,  ///< It waits for a generation, and has been asked to stop the run.
    failing,   ///< It is about to end, for the reason `text`.
    unfit,     ///< Like `failing`, but no other process of its host would do better.
    finished,  ///< It leads, and the run has ended with the exit code `number`.
    fatal,     ///< `text` is a Failure that ends the run. From a launcher too.

    // A worker receives these.
    form,      ///< It is in `formation`.
    admit,     ///< Others wait to join its generation.
    dissolve,  ///< Its generation is broken, as `text` says.

    // A launcher receives these.
    restart,  ///< The seat `number` needs a worker.
    bar,      ///< The seat gets no new worker, for the reason `text`.
    evict,    ///< The worker `pid` must die.

    over,  ///< To both: end with the exit code `number`. `text` is the Failure, if there is one.
  };

  Kind kind = Kind::beat;
  int number = 0;
  int pid = 0;
  int64_t step = 0;
  bool has_state = false;
  std::string text;
  /// For `admit` and `dissolve`, only the formation's generation is set.
  Formation formation;

  std::string encode() const;
  /// Throws Damage.
  static Notice decode(std::string_view bytes);
};

using Kind = Notice::Kind;

/// Ten heartbeats make up the timeout.
double seconds_between_beats(double timeout_seconds);

}  // namespace trainer::elastic
