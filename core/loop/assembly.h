// From a configuration to a network that is ready to run. Every command that needs one starts here.
#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/data.h>
#include <trainer/api/scheduler.h>

#include "config/configuration.h"
#include "loop/run_state.h"

namespace trainer {

class Backend;
class Group;
class Model;
class Network;
class Optimizer;
class Transform;

enum class Purpose { training, inference };

/// Use it in this order: construct, `declare`, `allocate`, then `initialise` or `restore`.
class Assembly {
 public:
  /// Creates the components, which check their options. Opens no file.
  Assembly(Configuration& configuration, Purpose purpose);
  Assembly(const Assembly&) = delete;
  Assembly& operator=(const Assembly&) = delete;
  ~Assembly();

  /// Declares the model, its transforms and the optimizer's state, and resolves every `auto`: to
  /// its value in `recorded`, the configuration of a checkpoint, where that is still possible.
  void declare(const Settings& recorded);
  /// Starts the backend, and takes the memory.
  void allocate();
  void initialise();
  void restore(const SavedRun& saved);

  Configuration& configuration() const;
  Group& workers() const;
  Coordinator& coordinator() const;
  Backend& backend() const;
  Model& model() const;
  DataSource& data() const;
  Optimizer& optimizer() const;
  Scheduler& scheduler() const;
  /// Null for "none".
  Checkpointer* checkpointer() const;
  const std::vector<std::unique_ptr<Transform>>& transforms() const;
  StatefulComponents stateful_components() const;

  // Once declared.
  Network& network() const;
  const LossScaling& loss_scaling() const;
  uint64_t seed() const;
  int64_t sequence_length() const;
  int64_t vocab_size() const;
  DataSetup data_setup(const std::filesystem::path& demo_folder) const;

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

/// The message of any exception, without LibTorch's stack trace.
std::string explain(const std::exception& error);

}  // namespace trainer
