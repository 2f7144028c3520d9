#include "objective/frozen_model.h"

#include <format>

#include <trainer/sdk/checkpoint/slabs.h>
#include <trainer/sdk/io/checksum.h>

#include "config/setting_filter.h"
#include "network/network.h"
#include "observe/text.h"
#include "restore/init_from.h"

namespace trainer {
namespace {

/// Lends a second network the backend of the first, which starts only once.
class BorrowedBackend final : public Backend {
 public:
  explicit BorrowedBackend(const Assembly& owner) : owner_(owner), backend_(owner.backend()) {}

  c10::Device device() const override { return backend_.device(); }
  Support support(at::ScalarType dtype) const override { return backend_.support(dtype); }
  void start(const BackendSetup& setup) override { setup.ops->borrow_from(owner_.network().ops()); }
  void autocast(const std::function<void()>& forward) override { backend_.autocast(forward); }
  DeviceMemory& memory() override { return backend_.memory(); }
  size_t available_bytes() const override { return backend_.available_bytes(); }

 private:
  const Assembly& owner_;
  Backend& backend_;
};

Settings shared_settings(const Assembly& main) {
  Settings settings{parse_override("data.batch_size", "1")};
  for (const char* key :
       {"run.threads", "run.seed", "run.check_memory", "precision.dtype", "data.sequence_length"}) {
    const auto [section, name] = split_first(key);
    const Options& options = main.configuration().core(section);
    settings.push_back({.key = key, .value = options.value(name), .origin = options.origin(name)});
  }
  return settings;
}

}  // namespace

FrozenModel::FrozenModel(const Assembly& main, Catalog& catalog, const Settings& settings,
                         Purpose purpose)
    : configuration_(without_a_machine(settings + shared_settings(main), catalog), catalog),
      assembly_(configuration_, purpose, solo_world(), std::make_unique<BorrowedBackend>(main)) {
  assembly_.declare(settings);
}

void FrozenModel::check_beside(const Assembly& main) const {
  constexpr const char* remedy = "take a model with the same tokenizer";
  if (assembly_.vocab_size() != main.vocab_size()) {
    throw Refusal(std::format("its vocabulary has {} tokens, and that of the model {}; {}",
                              assembly_.vocab_size(), main.vocab_size(), remedy));
  }
  const Tokenizer* its = assembly_.data().tokenizer();
  const Tokenizer* mine = main.data().tokenizer();
  // A model that comes with no tokenizer's files can only be trusted.
  if (its != nullptr && mine != nullptr && !its->files().empty()) {
    for (int64_t id = 0; id < main.vocab_size(); ++id) {
      if (its->decode({&id, 1}) != mine->decode({&id, 1})) {
        throw Refusal(
            std::format("its vocabulary is not the model's: token {} is {} there, and {} here; {}",
                        id, Value(printable(its->decode({&id, 1}))).to_toml(),
                        Value(printable(mine->decode({&id, 1}))).to_toml(), remedy));
      }
    }
  }
  if (main.mesh().size(Axis::context) > 1 && !network().graph().allows_context_split()) {
    throw Refusal("it does not work under mesh.context; leave that out");
  }
}

void FrozenModel::load(FoundCheckpoint& checkpoint) {
  assembly_.allocate();
  load_states(assembly_, checkpoint, {"model", "transforms"}, true,
              "it holds another model than the one that its options describe");
  assembly_.start(checkpoint.step(), true);
}

void FrozenModel::load_as_begun(Catalog& catalog) {
  assembly_.allocate();
  if (!configuration_.core("run").has("init_from")) {
    assembly_.initialise();
    assembly_.start(0, false);
    return;
  }
  RunRecord record;
  const auto [path, states, loaded] = initialise_from_checkpoint(assembly_, record, catalog);
  assembly_.start(0, states.contains("transforms"), loaded.missing);
}

std::string digest_of_weights(FoundCheckpoint& checkpoint) {
  sdk::Hasher hasher;
  CheckpointReader& reader = checkpoint.ours();
  for (const StoredArray& array : reader.arrays()) {
    if (array.path.front() == "model") {
      hasher.update(describe(array.path));
      sdk::read_in_slabs(reader, array, [&](const Slice&, std::span<const std::byte> slab) {
        hasher.update(slab);
      });
    }
  }
  return hasher.hex_digest();
}

}  // namespace trainer
