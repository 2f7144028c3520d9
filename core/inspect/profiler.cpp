#include "inspect/profiler.h"

#include <format>
#include <utility>

#include <ATen/record_function.h>

#include <trainer/api/log.h>
#include <trainer/api/tensor/backend.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/trace.h>
#include <trainer/sdk/io/file.h>

#include "observe/timeline.h"

namespace trainer {
namespace {

bool flag_or(const Options& options, const char* key, bool otherwise) {
  return options.has(key) ? options.boolean(key) : otherwise;
}

/// Traces ATen's ops, so that what a plugin does in plain ATen shows too.
at::CallbackHandle trace_aten() {
  const auto begin =
      [](const at::RecordFunction& function) -> std::unique_ptr<at::ObserverContext> {
    const std::string_view name = function.name();
    Tracer::active()->begin(name.starts_with("autograd::") ? "autograd" : name);
    return nullptr;
  };
  const auto end = [](const at::RecordFunction&, at::ObserverContext*) { Tracer::active()->end(); };
  return at::addThreadLocalCallback(
      at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::FUNCTION}));
}

}  // namespace

/// A device's backward pass runs on another thread while this one waits, so one timeline holds
/// both.
class Profiler::Session final : public Tracer {
 public:
  Session(Backend& backend, bool waits_for_device, int64_t first_step)
      : first_step_(first_step),
        queue_(waits_for_device ? backend.as<DeviceQueue>() : nullptr),
        device_profiler_(backend.as<DeviceProfiler>()),
        callback_(trace_aten()) {
    if (device_profiler_ != nullptr) {
      device_profiler_->start_profile();
    }
    activate(this);
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() {
    at::removeCallback(callback_);
    activate(nullptr);
    if (device_profiler_ != nullptr) {
      device_profiler_->stop_profile();
    }
  }

  void begin(std::string_view name) override {
    timeline_.begin(name);
    if (device_profiler_ != nullptr) {
      device_profiler_->push_range(std::string(name).c_str());
    }
  }

  void end() override {
    wait_for_device();
    if (device_profiler_ != nullptr) {
      device_profiler_->pop_range();
    }
    timeline_.end();
  }

  std::string_view current() const override { return timeline_.current(); }

  void begin_step() {
    ++steps_;
    step_.emplace("step");
  }
  void end_step() { step_.reset(); }

  void write(const std::filesystem::path& folder, int rank) const {
    constexpr size_t logged_rows = 15;
    const std::string stem = (folder / std::format("step_{}_rank_{}", first_step_, rank)).string();
    sdk::create_folders(folder);
    sdk::write_file_atomically(stem + ".json", timeline_.as_trace(rank));
    sdk::write_file_atomically(stem + ".txt", timeline_.as_table(steps_, SIZE_MAX) + '\n');
    log::info(std::format("the profile of steps {} to {} is in {}.json\n{}", first_step_,
                          first_step_ + steps_ - 1, stem, timeline_.as_table(steps_, logged_rows)));
    if (timeline_.is_cut_short()) {
      log::warning(std::format("that trace ends after {} ops; lower profile.steps",
                               Timeline::most_stretches));
    }
  }

 private:
  // This runs in destructors, so it must not throw. A device's failure recurs at the next call.
  void wait_for_device() const noexcept {
    try {
      if (queue_ != nullptr) {
        queue_->mark()();
      }
    } catch (const std::exception& error) {
      log::debug(error.what());
    }
  }

  int64_t first_step_;
  int64_t steps_ = 0;
  DeviceQueue* queue_;
  DeviceProfiler* device_profiler_;
  Timeline timeline_;
  at::CallbackHandle callback_;
  std::optional<TraceSpan> step_;
};

Profiler::Profiler(const Assembly& assembly, std::filesystem::path folder)
    : assembly_(&assembly),
      folder_(std::move(folder)),
      window_(profile_window(assembly.configuration().core("profile"))) {}

Profiler::~Profiler() {
  finish();
}

void Profiler::begin_step(int64_t step) {
  const Options& options = assembly_->configuration().core("profile");
  if (!watches(step) ||
      (assembly_->world().rank() > 0 && !flag_or(options, "all_workers", false))) {
    return;
  }
  if (!session_) {
    session_ = std::make_unique<Session>(assembly_->backend(),
                                         flag_or(options, "wait_for_device", true), step);
  }
  session_->begin_step();
}

bool Profiler::end_step(int64_t step) {
  if (!session_) {
    return false;
  }
  session_->end_step();
  if (window_.value().ends_with(step)) {
    finish();
  }
  return !session_;
}

void Profiler::finish() {
  if (const std::unique_ptr<Session> session = std::move(session_)) {
    session->end_step();
    try {
      session->write(folder_, assembly_->world().rank());
    } catch (const std::exception& error) {
      log::warning(std::format("training continues, but a profile is lost: {}", error.what()));
    }
  }
}

}  // namespace trainer
