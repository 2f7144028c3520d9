#include "inspect/debugger.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <format>
#include <map>
#include <set>
#include <utility>

#include <ATen/ops/stack.h>

#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

#include "inspect/taps.h"
#include "inspect/tensor_dump.h"
#include "mesh/agree.h"

namespace trainer {
namespace {

/// A tensor's number of elements, their sum, the sum of their squares, and the number of zeros.
using Moments = std::array<double, 4>;
using MomentsByName = std::map<std::string, Moments>;

void add_moments(Moments& sums, const at::Tensor& tensor) {
  const at::Tensor values = tensor.to(at::kDouble);
  const at::Tensor found =
      at::stack({values.sum(), values.square().sum(), values.eq(0).sum(at::kDouble)}).cpu();
  sums[0] += static_cast<double>(values.numel());
  for (size_t index = 1; index < sums.size(); ++index) {
    sums.at(index) += found.const_data_ptr<double>()[index - 1];
  }
}

MomentsByName sum_over_workers(const MomentsByName& mine, World& world) {
  std::string message;
  for (const auto& [name, moments] : mine) {
    sdk::put_text(message, name);
    for (const double moment : moments) {
      sdk::put_fixed(message, std::bit_cast<uint64_t>(moment));
    }
  }
  MomentsByName all;
  for (const std::string& sent : world.exchange("debug", message)) {
    for (sdk::ByteReader note(sent, "a worker's message"); !note.rest().empty();) {
      for (double& moment : all[std::string(note.text())]) {
        moment += std::bit_cast<double>(note.fixed<uint64_t>());
      }
    }
  }
  return all;
}

bool listens_to(const Options& listener, const std::string& tensor) {
  return std::ranges::any_of(listener.strings("tensors"), [&](const std::string& glob) {
    return sdk::matches_parts(glob, tensor);
  });
}

void list_names(const std::set<std::string>& seen, const Options& debug,
                const std::filesystem::path& file) {
  const std::vector<std::string> names(seen.begin(), seen.end());
  try {
    sdk::create_folders(file.parent_path());
    sdk::write_file_atomically(file, sdk::join(names, "\n") + '\n');
  } catch (const sdk::FileError& error) {
    log::warning(error.what());
  }
  for (const Tables::Entry& entry : debug.tables("listener")) {
    for (const std::string& glob : entry.options->strings("tensors")) {
      if (std::ranges::none_of(names,
                               [&](const auto& name) { return sdk::matches_parts(glob, name); })) {
        log::warning(std::format(
            "{}.tensors: '{}' matches no tensor; the nearest that does is '{}', and {} lists all",
            entry.options->section(), glob, sdk::nearest_parts(glob, names), file.string()));
      }
    }
  }
}

}  // namespace

/// What the debugger has seen in one step's training or evaluation.
class Debugger::Findings {
 public:
  Findings(const Debugger& debugger, int64_t step, bool evaluates, double loss_scale)
      : world_(debugger.assembly_->world()),
        options_(debugger.assembly_->configuration().core("debug")),
        event_(evaluates ? "eval_debug" : "debug", step),
        evaluates_(evaluates),
        loss_scale_(loss_scale),
        dump_(debugger.folder_ /
              std::format("{}_{}_rank_{}", evaluates ? "eval" : "step", step, world_.rank())) {}

  void see(const Sighting& sighting) {
    const std::string& name = *names_.insert(sighting.name).first;
    const bool is_input = name.starts_with("input.");
    const bool is_scaled = loss_scale_ != 1 && (name.ends_with(".bwd") || name.ends_with(".grad"));
    const auto unscaled = [&](const at::Tensor& tensor) {
      return is_scaled ? tensor.to(at::kFloat).div(loss_scale_) : tensor;
    };
    const auto store = [&](const std::string& key) {
      // Only an evaluation's first micro-batch is stored, since all of them would fill any disk.
      if (!evaluates_ || sighting.micro_batch == 0) {
        dump_.add(key, unscaled(sighting.padded()));
      }
    };
    if (options_.boolean(is_input ? "inputs" : "activations")) {
      store(name);
    }
    bool is_measured = has_statistics(name);
    for (const Tables::Entry& entry : options_.tables("listener")) {
      if (const Options& listener = *entry.options; listens_to(listener, name)) {
        listener.is("type", "norm") ? void(is_measured = true)
                                    : store(listener.string("name") + '/' + name);
      }
    }
    if (is_measured && sighting.counts) {
      add_moments(moments_[name], unscaled(sighting.tensor));
    }
  }

  void write() { dump_.flush(); }
  const std::set<std::string>& names() const { return names_; }

  /// Returns nothing if there is no number to log.
  std::optional<Event> summed() {
    const MomentsByName all = sum_over_workers(moments_, world_);
    for (const auto& [name, moments] : all) {
      if (const auto& [count, sum, squares, zeros] = moments; has_statistics(name)) {
        event_.with("activ_mean/" + name, sum / count)
            .with("activ_stdev/" + name,
                  std::sqrt(std::abs((squares / count) - std::pow(sum / count, 2))))
            .with("activ_fraction_zero/" + name, zeros / count);
      }
    }
    for (const Tables::Entry& entry : options_.tables("listener")) {
      if (entry.options->is("type", "norm")) {
        add_norms(*entry.options, all);
      }
    }
    return all.empty() ? std::nullopt : std::optional(event_.restamp());
  }

 private:
  bool has_statistics(const std::string& name) const {
    return options_.boolean("statistics") && name.ends_with(".fwd");
  }

  void add_norms(const Options& listener, const MomentsByName& all) {
    std::optional<double> total;
    for (const auto& [name, moments] : all) {
      if (listens_to(listener, name)) {
        event_.with(listener.string("name") + '/' + name, std::sqrt(moments[2]));
        total = total.value_or(0) + moments[2];
      }
    }
    if (total) {
      event_.with(listener.string("name") + "/all", std::sqrt(*total));
    }
  }

  World& world_;
  const Options& options_;
  Event event_;
  bool evaluates_;
  double loss_scale_;
  TensorDump dump_;
  std::set<std::string> names_;
  MomentsByName moments_;
};

Debugger::Debugger(const Assembly& assembly, std::filesystem::path folder, Events& events)
    : assembly_(&assembly),
      folder_(std::move(folder)),
      events_(&events),
      window_(debug_window(assembly.configuration().core("debug"))) {}

Debugger::~Debugger() = default;

void Debugger::watch_training(int64_t step, double loss_scale,
                              const std::function<void()>& passes) {
  if (!watches(step)) {
    passes();
    return;
  }
  findings_ = std::make_unique<Findings>(*this, step, false, loss_scale);
  const Taps taps(*assembly_, [this](const Sighting& sighting) { findings_->see(sighting); });
  passes();
  taps.see_gradients();
  findings_->write();
  if (!std::exchange(has_listed_names_, true)) {
    const std::set<std::string> names =
        unite(assembly_->world(), "tensor names", findings_->names());
    if (assembly_->world().rank() == 0) {
      list_names(names, assembly_->configuration().core("debug"),
                 folder_ / "available_tensor_names.txt");
    }
  }
}

void Debugger::report() {
  if (const std::unique_ptr<Findings> findings = std::move(findings_)) {
    if (const std::optional<Event> event = findings->summed()) {
      events_->emit(*event);
    }
  }
}

void Debugger::watch_evaluation(int64_t step, const std::function<bool()>& passes) {
  if (!watches(step)) {
    passes();
    return;
  }
  findings_ = std::make_unique<Findings>(*this, step, true, 1);
  const Taps taps(*assembly_, [this](const Sighting& sighting) { findings_->see(sighting); });
  if (!passes()) {
    findings_.reset();
    return;
  }
  findings_->write();
  report();
}

}  // namespace trainer
