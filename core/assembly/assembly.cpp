#include "assembly/assembly.h"

#include <algorithm>
#include <array>
#include <format>

#include <ATen/Parallel.h>

#include <trainer/api/log.h>
#include <trainer/api/published_models.h>
#include <trainer/api/tensor/collectives.h>
#include <trainer/api/tensor/device_queue.h>

#include "assembly/auto_options.h"
#include "assembly/example_defaults.h"
#include "assembly/storage_formats.h"
#include "config/core_options.h"
#include "mesh/agree.h"
#include "mesh/context_order.h"
#include "mesh/idle_options.h"
#include "mesh/sequence_cutter.h"
#include "mesh/sharding_assertion.h"
#include "network/network.h"
#include "plan/batch_plan.h"
#include "plan/estimates.h"
#include "plan/run_length.h"
#include "plan/token_budget.h"
#include "state/state_digest.h"
#include "update/transforms.h"
#include "update/updater.h"

namespace trainer {

Assembly::Assembly(Configuration& configuration, Purpose purpose, World& world)
    : Assembly(configuration, purpose, world, nullptr) {}

Assembly::Assembly(Configuration& configuration, Purpose purpose, World& world,
                   std::unique_ptr<Backend> stand_in)
    : configuration_(&configuration), purpose_(purpose), world_(&world) {
  backend_ =
      stand_in ? std::move(stand_in) : configuration.component(Kind::backend).create<Backend>();
  if (auto* collectives = backend().as<Collectives>()) {
    collectives->place(world.local_rank(), world.local_workers());
  }
  data_ = configuration.component(Kind::data).create<DataSource>();
  resolve_vocabulary();
  model_ = configuration.component(Kind::model).create<Model>();
  // Once it is declared, a new model may have taken the sequence length for its context.
  context_length_ =
      model_->longest_default_sequence(sequence_length_limit).value_or(sequence_length_limit);
  objective_ = configuration.component(Kind::objective).create<Objective>();
  needs_ = objective_->needs();
  transforms_ = std::make_unique<Transforms>(configuration);
  if (purpose == Purpose::training) {
    updater_ = std::make_unique<Updater>(configuration);
    if (!configuration.core("run").has("init_from")) {
      RunLength::resolve_defaults(configuration);  // A fine-tune's wait for its data.
    }
    checkpointer_ = configuration.component(Kind::checkpointer).create<Checkpointer>();
    if (checkpointer_ && checkpointer_->as<ModelExporter>() != nullptr) {
      const Options& checkpoint = configuration.core("checkpoint");
      checkpoint.refuse("name",
                        "it holds only weights, so the run could not resume. Leave it out, "
                        "and afterwards use `trainer ckpt convert RUN DESTINATION --to=" +
                            checkpoint.string("name") + '`');
    }
  }
}

Assembly::~Assembly() = default;

// A tokenizer that the user chose takes precedence over a preset's vocabulary size, and a larger
// one makes the vocabulary of run.init_from grow.
void Assembly::resolve_vocabulary() const {
  Options& options = *configuration_->component(Kind::model).options;
  if (const Tokenizer* tokenizer = data_->tokenizer(); tokenizer != nullptr &&
                                                       !tokenizer->files().empty() &&
                                                       options.find("vocab_size") != nullptr) {
    if (options.resolve("vocab_size", tokenizer->vocab_size()).integer() <
            tokenizer->vocab_size() &&
        options.origin("vocab_size") == origin_of_vocabulary) {
      options.set("vocab_size", tokenizer->vocab_size(), origin_of_vocabulary);
    }
  }
}

void Assembly::check_objective() const {
  const Options& options = configuration().core("data");
  const std::string& name = configuration().core("objective").string("name");
  if (!data().offers(needs_.records)) {
    configuration()
        .core("objective")
        .refuse("name",
                "it learns from records, and this data has none; name a file of them as the "
                "training data");
  }
  for (const auto& [section, key] :
       {std::pair("data", "batch_size"), {"data", "rampup.start"}, {"eval", "batch_size"}}) {
    if (const Options& sizes = configuration().core(section);
        sizes.has(key) && sizes.integer(key) < needs_.least_batch_size) {
      sizes.refuse(key, std::format("{} needs at least {}", name, needs_.least_batch_size));
    }
  }
  if (needs_.repeats > 1 && options.has("rampup.start")) {
    options.refuse("rampup.start", name + " repeats each batch, so their size cannot change");
  }
  if (const Options& run = configuration().core("run");
      needs_.new_tokens > 0 && run.has("tokens")) {
    run.refuse("tokens", std::format("the tokens that {} generates cannot be counted ahead; set "
                                     "run.steps or run.epochs instead",
                                     name));
  }
}

void Assembly::require_models_loss(std::string_view what) const {
  if (!needs_.is_models_loss) {
    configuration()
        .core("objective")
        .refuse("name", std::format("{} works only with the default objective", what));
  }
}

void Assembly::resolve_batch() const {
  Options& data = configuration().core("data");
  const BatchShape batch = model_->default_batch(backend().device());
  data.resolve("sequence_length", batch.tokens);
  data.resolve("batch_size", batch.rows);
  data.resolve("seed", configuration().core("run").value("seed"));
  check_objective();
}

DataSetup Assembly::fit_to_data(DataSetup setup, bool trains) {
  resolve_batch();
  const DataSetup usual = data_setup(setup.demo_folder);
  setup.sequence_length = usual.sequence_length;
  setup.vocab_size = usual.vocab_size;
  setup.seed = usual.seed;
  setup.context_length = usual.context_length;
  setup.records = usual.records;
  setup.new_tokens = usual.new_tokens;
  if (auto* source = data().as<ExampleSource>()) {
    const MeshShape shape(configuration().core("mesh"), world().seats());
    tunes_on_examples_ = resolve_example_defaults(configuration(), *source, setup,
                                                  shape.size(Axis::context), trains);
    setup.sequence_length = sequence_length();
  }
  return setup;
}

// Returns the shape with no replica missing, which is what the options say.
MeshShape Assembly::declare_mesh(int workers) {
  Options& options = configuration_->core("mesh");
  const Options& data_options = configuration_->core("data");
  const MeshShape full(options, workers);
  mesh_ = std::make_unique<Mesh>(world_->is_elastic() ? full.shrunk_to(world_->workers()) : full,
                                 *world_);
  if (const int shares = full.size(Axis::data) * full.in_step();
      purpose_ == Purpose::training && data_options.integer("batch_size") % shares != 0) {
    const int experts = full.size(Axis::expert);
    data_options.refuse("batch_size",
                        std::format("the batch is split among mesh.data × mesh.fsdp{} = {} × {}{} "
                                    "workers; make it a multiple of {}",
                                    experts > 1 ? " × mesh.expert" : "", full.size(Axis::data),
                                    full.size(Axis::fsdp),
                                    experts > 1 ? std::format(" × {}", experts) : "", shares));
  }
  warn_of_idle_mesh_options(*configuration_, full, backend_->device().is_cpu());
  span_order_ = context_order(mesh_->size(Axis::context), options.boolean("balance_context"),
                              data_options.integer("sequence_length"));
  batch_readers_ = &mesh_->hosts_along({Axis::data, Axis::fsdp, Axis::expert});
  context_workers_ = &mesh_->along({Axis::context});
  return full;
}

void Assembly::declare(const Settings& recorded) {
  declare(recorded, world().seats(), world().local_workers());
  if (mesh().size(Axis::pipeline) > 1) {
    memory_plan_.take_what_is_left(needs_of_neighbours(world(), memory_plan().needed()));
  }
}

void Assembly::rehearse(int workers, int local_workers) {
  declare({}, workers, local_workers);
}

void Assembly::declare(const Settings& recorded, int workers, int local_workers) {
  Options& run = configuration().core("run");
  Options& data = configuration().core("data");
  resolve_batch();
  const Settings reusable = for_this_mesh(recorded, declare_mesh(workers));
  resolve_threads(run, reusable, workers_on_my_cores(world(), local_workers));
  has_run_before_ = !recorded.empty();
  dtype_ = resolve_dtype(configuration().core("precision"), backend(), recorded);
  if (purpose_ == Purpose::training) {
    matmul_ = resolve_matmul(configuration().core("precision"), backend());
  }

  network_ = std::make_unique<Network>(sequence_length(), backend(), dtype_, mesh());
  model_->declare(network().graph());
  transforms_->declare(network(), seed(), recorded);
  if (updater_) {
    updater().choose_groups(network().graph());
    choose_formats_to_train(*this, dtype_);
  } else {
    choose_formats_to_infer(*this, dtype_);
  }
  assert_sharded(network().graph(), network().layout(), mesh(),
                 configuration().core("mesh").real("sharding_tolerance"));
  if (purpose_ == Purpose::training) {
    loss_scaling_ = LossScaling::resolve(configuration().core("precision"));
    updater().declare(network(), mesh());
    check_state_formats(*this);
  }

  const DeclaredWorker worker{.configuration = &configuration(),
                              .purpose = purpose(),
                              .network = &network(),
                              .mesh = &mesh(),
                              .backend = &backend(),
                              .checkpointer = checkpointer(),
                              .dtype = dtype_,
                              .local_workers = local_workers,
                              .matmul = matmul_,
                              .objective = needs_,
                              .other_models_bytes = other_models_ ? other_models_() : 0};
  memory_plan_ = plan_memory(worker);
  memory_plan_.advice = configuration().advice();
  if (purpose_ == Purpose::training) {
    resolve_recomputation(worker, memory_plan_, reusable);
  }
  resolve_micro_batch(data, memory_plan_, reusable, mesh());
  resolve_evaluation_batch(configuration().core("eval"), data);
  memory_plan_.eval_micro_batch_size = configuration().core("eval").integer("micro_batch_size");
}

void Assembly::plan_steps(const Progress& progress, const Dataset* training) {
  const bool is_first = !length_;
  RunLength::resolve_defaults(configuration());
  std::optional<int64_t> epoch = training != nullptr ? training->rows() : std::nullopt;
  if (epoch) {
    *epoch *= needs_.repeats;
  }
  length_ =
      std::make_unique<RunLength>(configuration(), progress.first_step, epoch, progress.rows_short);
  if (training != nullptr && configuration().core("run").has("tokens")) {
    if (const std::optional<int64_t> step =
            progress.budget_step > 0
                ? progress.budget_step
                : find_budget_step(configuration(), *training, progress, length().last_step())) {
      length_->end_by_budget(*step);
    }
  }
  if (is_first) {
    if (tunes_on_examples_) {
      resolve_log_period(configuration().core("log"), length().last_step() - progress.first_step);
    }
    updater().start(std::max<int64_t>(1, length().last_step() - progress.steps_before_schedule));
  }
}

MatmulPrecision Assembly::matmul_of(int64_t step) const {
  const int64_t in_full = configuration().core("precision").integer("full_last_steps");
  return in_full > 0 && step > length().last_step() - in_full ? MatmulPrecision() : matmul_;
}

BatchPlan Assembly::steps_after(const Progress& progress) const {
  return {configuration(), mesh(), length_.get(), progress};
}

BatchReader Assembly::reader_of(const Dataset& dataset, int64_t micro_batch_size) const {
  return {dataset,
          {.device = backend().device(),
           .sequence_length = sequence_length(),
           .vocab_size = vocab_size(),
           .micro_batch_size = micro_batch_size,
           .seed = seed(),
           .flops = training_flops(network().graph())}};
}

std::optional<JoinedReader> Assembly::joined_reader_of(const Dataset& dataset,
                                                       int64_t micro_batch_size) const {
  if (!dataset.is_uneven() || !network().graph().allows_joined_sequences() ||
      !configuration().core("data").boolean("padding_free")) {
    return std::nullopt;
  }
  return JoinedReader(reader_of(dataset, micro_batch_size), joining());
}

JoinedReader::Setup Assembly::joining() const {
  return {.division = {.workers = mesh().data_parallel_size(),
                       .rank = mesh().data_parallel_rank(),
                       .in_step = mesh().shape().in_step()},
          .is_pipelined = mesh().size(Axis::pipeline) > 1,
          .wants_few_shapes = backend().as<DeviceQueue>() != nullptr,
          .shares_prefixes = network().graph().allows_shared_prefixes(),
          .context_workers = context_workers_,
          .span_order = span_order_};
}

int64_t Assembly::record_at(int64_t place) const {
  const int64_t batch = configuration().core("data").integer("batch_size");
  return (place / (batch * needs_.repeats) * batch) + (place % batch);
}

void Assembly::allocate() {
  if (configuration().core("run").boolean("check_memory")) {
    memory_plan().check(/*is_lenient=*/has_run_before_);
  }
  if (const int64_t count = memory_plan().recomputed_blocks;
      count > 0 && std::ranges::any_of(network().graph().blocks(), &Block::recompute_if_needed)) {
    log::info(
        std::format("to fit in memory, activation checkpointing recomputes {} layer(s)", count));
  }
  const auto threads = static_cast<int>(configuration().core("run").integer("threads"));
  at::set_num_threads(threads);
  backend().start({.dtype = dtype_,
                   .threads = threads,
                   .ops = &network().ops(),
                   .deterministic = configuration().core("run").boolean("deterministic"),
                   .matmul = matmul_});
  mesh().connect(backend().as<Collectives>());
  network().allocate(purpose_ == Purpose::training);

  std::array<double, 2> bytes{};
  for (const StateArray& array : network().state_arrays()) {
    bytes[array.is_constant ? 1 : 0] += array.is_duplicate ? 0 : static_cast<double>(array.bytes());
  }
  sum_numbers(mesh().hosts(), bytes);
  total_state_bytes_ = static_cast<size_t>(bytes[0] + bytes[1]);
  total_frozen_bytes_ = static_cast<size_t>(bytes[1]);
}

void Assembly::initialise() {
  network().initialise(seed());
}

void Assembly::start(int64_t step, bool restored, const std::set<std::string>& missing) {
  network().mark_weights_written();
  transforms().start(step, [&](const StatePath& root) {
    const bool is_whole = std::ranges::none_of(
        missing, [&](const std::string& path) { return path.starts_with(describe(root) + '/'); });
    if (restored && !is_whole) {
      log::warning(
          std::format("all of {} starts afresh, since some of it is missing", describe(root)));
    }
    return restored && is_whole;
  });
  network().mark_weights_written();
}

std::vector<std::string> Assembly::describe_treatments() const {
  std::vector<std::string> lines = transforms().describe();
  std::ranges::move(updater().describe(), std::back_inserter(lines));
  return lines;
}

std::vector<StateArray> Assembly::state_arrays() const {
  return network().state_arrays();
}

std::string Assembly::state_digest() const {
  return trainer::state_digest(network().state_arrays(), mesh().hosts());
}

std::vector<Batch> Assembly::my_micro_batches(const LocalBatch& local_batch,
                                              const at::Tensor& tables) const {
  std::vector<Batch> batches = local_batch.micro_batches(tables);
  for (size_t index = 0; index < batches.size(); ++index) {
    batches[index] = cut_sequences(batches[index], span_order_, *context_workers_);
    if (local_batch.complete) {
      local_batch.complete(index, batches[index]);
    }
  }
  return batches;
}

StatefulComponents Assembly::stateful_components() const {
  StatefulComponents found = kept_;
  const auto add = [&](StatePath root, Component* component) {
    if (Stateful* stateful = component != nullptr ? component->as<Stateful>() : nullptr) {
      // Keeps the component's keys apart from the core's and from the names of arrays.
      root.emplace_back("scalars");
      found.emplace_back(std::move(root), stateful);
    }
  };
  add({"run", "backend"}, backend_.get());
  add({"run", "checkpointer"}, checkpointer_.get());
  add({"run", "objective"}, objective_.get());
  add({"model"}, model_.get());
  add({"data"}, data_.get());
  if (updater_) {
    for (const auto& [root, component] : updater().components()) {
      add(root, component);
    }
  }
  for (const Transforms::Member& member : transforms().members()) {
    add(member.root, member.transform.get());
  }
  return found;
}

uint64_t Assembly::seed() const {
  return configuration().core("run").integer("seed");
}

int64_t Assembly::sequence_length() const {
  return configuration().core("data").integer("sequence_length");
}

int64_t Assembly::vocab_size() const {
  return model_->vocab_size();
}

DataSetup Assembly::data_setup(const std::filesystem::path& demo_folder) const {
  return {.sequence_length = sequence_length(),
          .vocab_size = vocab_size(),
          .seed = static_cast<uint64_t>(configuration().core("data").integer("seed")),
          .demo_folder = demo_folder,
          .context_length = context_length_,
          .records = needs_.records,
          .new_tokens = needs_.new_tokens};
}

}  // namespace trainer
