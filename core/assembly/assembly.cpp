#include "assembly/assembly.h"

#include <algorithm>
#include <array>
#include <format>

#include <ATen/Parallel.h>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/published_models.h>
#include <trainer/api/tensor/collectives.h>

#include "assembly/auto_options.h"
#include "mesh/agree.h"
#include "mesh/context_order.h"
#include "mesh/idle_options.h"
#include "mesh/row_cutter.h"
#include "mesh/sharding_assertion.h"
#include "network/network.h"
#include "plan/estimates.h"
#include "plan/row_plan.h"
#include "plan/rows.h"
#include "plan/run_length.h"
#include "state/state_digest.h"
#include "update/transforms.h"
#include "update/updater.h"

namespace trainer {

struct Assembly::Fields {
  Configuration* configuration = nullptr;
  Purpose purpose = Purpose::training;
  World* world = nullptr;
  // Each may point into those above it.
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Mesh> mesh;
  std::unique_ptr<Model> model;
  std::unique_ptr<DataSource> data;
  std::unique_ptr<Transforms> transforms;
  std::unique_ptr<Updater> updater;
  std::unique_ptr<RunLength> length;
  std::unique_ptr<Network> network;
  std::unique_ptr<Checkpointer> checkpointer;
  at::ScalarType dtype = at::kFloat;
  LossScaling loss_scaling;
  Group* row_readers = nullptr;
  Group* context_workers = nullptr;
  std::vector<int64_t> span_order;
  /// Made before any worker has allocated.
  MemoryPlan memory_plan;
  /// It goes on from a checkpoint, so its own snapshots and local tier may count as taken already.
  bool has_run_before = false;
  size_t total_state_bytes = 0;

  template <class T>
  void create(std::unique_ptr<T>& component) {
    if (const ChosenComponent chosen = configuration->component(T::kind);
        chosen.factory != nullptr) {
      component = chosen.create<T>();
    }
  }

  /// A tokenizer that the user chose says more of the vocabulary than a preset does.
  void resolve_vocabulary() const {
    Options& options = *configuration->component(Kind::model).options;
    if (const Tokenizer* tokenizer = data->tokenizer(); tokenizer != nullptr &&
                                                        !tokenizer->files().empty() &&
                                                        options.find("vocab_size") != nullptr) {
      options.resolve("vocab_size", tokenizer->vocab_size());
    }
  }

  /// Returns the shape with no replica missing, which is what the options say.
  MeshShape declare_mesh(int workers) {
    Options& options = configuration->core("mesh");
    const Options& rows = configuration->core("data");
    const MeshShape full(options, workers);
    mesh = std::make_unique<Mesh>(world->is_elastic() ? full.shrunk_to(world->workers()) : full,
                                  *world);
    if (const int shares = full.size(Axis::data) * full.size(Axis::fsdp);
        purpose == Purpose::training && rows.integer("batch_size") % shares != 0) {
      rows.refuse("batch_size",
                  std::format("the rows are shared among mesh.data × mesh.fsdp = {} × {} workers; "
                              "make it a multiple of {}",
                              full.size(Axis::data), full.size(Axis::fsdp), shares));
    }
    warn_of_idle_mesh_options(*configuration, full, backend->device().is_cpu());
    span_order = context_order(mesh->size(Axis::context), options.boolean("balance_context"),
                               rows.integer("sequence_length"));
    row_readers = &mesh->hosts_along({Axis::data, Axis::fsdp});
    context_workers = &mesh->along({Axis::context});
    return full;
  }
};

Assembly::Assembly(Configuration& configuration, Purpose purpose, World& world)
    : fields_(std::make_unique<Fields>()) {
  fields_->world = &world;
  fields_->configuration = &configuration;
  fields_->purpose = purpose;
  fields_->create(fields_->backend);
  if (auto* collectives = backend().as<Collectives>()) {
    collectives->place(world.local_rank(), world.local_workers());
  }
  fields_->create(fields_->data);
  fields_->resolve_vocabulary();
  fields_->create(fields_->model);
  fields_->transforms = std::make_unique<Transforms>(configuration);
  if (purpose == Purpose::training) {
    fields_->updater = std::make_unique<Updater>(configuration);
    RunLength::resolve_default(configuration.core("run"));
    fields_->create(fields_->checkpointer);
    if (fields_->checkpointer && fields_->checkpointer->as<ModelExporter>() != nullptr) {
      const Options& checkpoint = configuration.core("checkpoint");
      checkpoint.refuse("name",
                        "it holds only weights, so the run could not resume. Leave it out, "
                        "and afterwards use `trainer ckpt convert RUN DESTINATION --to=" +
                            checkpoint.string("name") + '`');
    }
  }
}

Assembly::~Assembly() = default;

void Assembly::declare(const Settings& recorded) {
  declare(recorded, world().seats(), world().local_workers());
  if (mesh().size(Axis::pipeline) > 1) {
    fields_->memory_plan.take_what_is_left(needs_of_neighbours(world(), memory_plan().needed()));
  }
}

void Assembly::rehearse(int workers, int local_workers) {
  declare({}, workers, local_workers);
}

void Assembly::declare(const Settings& recorded, int workers, int local_workers) {
  Options& run = configuration().core("run");
  Options& data = configuration().core("data");
  const BatchShape batch = fields_->model->default_batch(backend().device());
  data.resolve("sequence_length", batch.tokens);
  data.resolve("batch_size", batch.rows);
  data.resolve("seed", run.value("seed"));
  const Settings reusable = for_this_mesh(recorded, fields_->declare_mesh(workers));
  resolve_threads(run, reusable, workers_on_my_cores(world(), local_workers));
  fields_->has_run_before = !recorded.empty();
  fields_->dtype = resolve_dtype(configuration().core("precision"), backend(), recorded);

  fields_->network =
      std::make_unique<Network>(sequence_length(), backend(), fields_->dtype, mesh());
  fields_->model->declare(network().graph());
  fields_->transforms->declare(network(), seed());
  if (fields_->updater) {
    updater().choose_groups(network().graph());
    network().hold_frozen_weights_once(
        resolve_frozen_dtype(configuration().core("precision"), network().graph()));
  }
  assert_sharded(network().graph(), network().layout(), mesh(),
                 configuration().core("mesh").real("sharding_tolerance"));
  if (fields_->purpose == Purpose::training) {
    fields_->loss_scaling = LossScaling::resolve(configuration().core("precision"));
    updater().declare(network(), mesh());
  }

  fields_->memory_plan = plan_memory({.configuration = &configuration(),
                                      .purpose = purpose(),
                                      .network = &network(),
                                      .mesh = &mesh(),
                                      .backend = &backend(),
                                      .checkpointer = checkpointer(),
                                      .dtype = fields_->dtype,
                                      .local_workers = local_workers});
  fields_->memory_plan.advice = configuration().advice();
  resolve_micro_batch(data, fields_->memory_plan, reusable, mesh());
  resolve_evaluation_batch(configuration().core("eval"), data);
  fields_->memory_plan.evaluated_rows = configuration().core("eval").integer("micro_batch_size");
}

void Assembly::plan_steps(const Progress& progress, std::optional<int64_t> data_rows) {
  const bool is_first = !fields_->length;
  fields_->length = std::make_unique<RunLength>(configuration(), progress.first_step, data_rows,
                                                progress.rows_short);
  if (is_first) {
    updater().start(std::max<int64_t>(1, length().last_step() - progress.steps_before_schedule));
  }
}

const RunLength& Assembly::length() const {
  return *fields_->length;
}

RowPlan Assembly::steps_after(const Progress& progress) const {
  return {configuration(), mesh(), fields_->length.get(), progress};
}

RowReader Assembly::reader_of(const Dataset& dataset, int64_t micro_batch_size) const {
  return {dataset,
          {.device = backend().device(),
           .sequence_length = sequence_length(),
           .vocab_size = vocab_size(),
           .micro_batch_size = micro_batch_size,
           .seed = seed()}};
}

const MemoryPlan& Assembly::memory_plan() const {
  return fields_->memory_plan;
}

void Assembly::allocate() {
  if (configuration().core("run").boolean("check_memory")) {
    memory_plan().check(/*is_lenient=*/fields_->has_run_before);
  }
  const auto threads = static_cast<int>(configuration().core("run").integer("threads"));
  at::set_num_threads(threads);
  backend().start({.dtype = fields_->dtype,
                   .threads = threads,
                   .ops = &network().ops(),
                   .deterministic = configuration().core("run").boolean("deterministic")});
  mesh().connect(backend().as<Collectives>());
  network().allocate(fields_->purpose == Purpose::training);

  std::array<double, 1> bytes{};
  for (const StateArray& array : network().state_arrays()) {
    bytes[0] += array.is_duplicate ? 0 : static_cast<double>(array.bytes());
  }
  sum_numbers(mesh().hosts(), bytes);
  fields_->total_state_bytes = static_cast<size_t>(bytes[0]);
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

size_t Assembly::total_state_bytes() const {
  return fields_->total_state_bytes;
}

std::string Assembly::state_digest() const {
  return trainer::state_digest(network().state_arrays(), mesh().hosts());
}

Configuration& Assembly::configuration() const {
  return *fields_->configuration;
}

Mesh& Assembly::mesh() const {
  return *fields_->mesh;
}

Group& Assembly::row_readers() const {
  return *fields_->row_readers;
}

Batch Assembly::my_spans_of(const Batch& batch) const {
  return cut_rows(batch, fields_->span_order, *fields_->context_workers);
}

Purpose Assembly::purpose() const {
  return fields_->purpose;
}

World& Assembly::world() const {
  return *fields_->world;
}

Backend& Assembly::backend() const {
  return *fields_->backend;
}

Model& Assembly::model() const {
  return *fields_->model;
}

const LossScaling& Assembly::loss_scaling() const {
  return fields_->loss_scaling;
}

DataSource& Assembly::data() const {
  return *fields_->data;
}

Updater& Assembly::updater() const {
  return *fields_->updater;
}

Checkpointer* Assembly::checkpointer() const {
  return fields_->checkpointer.get();
}

const Transforms& Assembly::transforms() const {
  return *fields_->transforms;
}

StatefulComponents Assembly::stateful_components() const {
  StatefulComponents found;
  const auto add = [&](StatePath root, Component* component) {
    if (Stateful* stateful = component != nullptr ? component->as<Stateful>() : nullptr) {
      // Keeps the component's keys apart from the core's and from the names of arrays.
      root.emplace_back("scalars");
      found.emplace_back(std::move(root), stateful);
    }
  };
  add({"run", "backend"}, fields_->backend.get());
  add({"run", "checkpointer"}, fields_->checkpointer.get());
  add({"model"}, fields_->model.get());
  add({"data"}, fields_->data.get());
  if (fields_->updater) {
    for (const auto& [root, component] : updater().components()) {
      add(root, component);
    }
  }
  for (const Transforms::Member& member : transforms().members()) {
    add(member.root, member.transform.get());
  }
  return found;
}

Network& Assembly::network() const {
  return *fields_->network;
}

uint64_t Assembly::seed() const {
  return configuration().core("run").integer("seed");
}

int64_t Assembly::sequence_length() const {
  return configuration().core("data").integer("sequence_length");
}

int64_t Assembly::vocab_size() const {
  return fields_->model->vocab_size();
}

DataSetup Assembly::data_setup(const std::filesystem::path& demo_folder) const {
  return {.sequence_length = sequence_length(),
          .vocab_size = vocab_size(),
          .seed = static_cast<uint64_t>(configuration().core("data").integer("seed")),
          .demo_folder = demo_folder};
}

}  // namespace trainer
