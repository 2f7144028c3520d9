#include "matmul_tuner.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <sstream>
#include <vector>

#include <ATen/ops/arange.h>
#include <ATen/ops/gelu.h>

#include <trainer/api/log.h>
#include <trainer/sdk/conformance/comparison.h>
#include <trainer/sdk/system/stopwatch.h>

#include "tensors.h"

namespace trainer::cuda {
namespace {

constexpr int plain_call = -1;
// Uneven batches bring ever new shapes, and must not spend a short run on measuring.
constexpr double most_seconds = 5;
// A smaller gain may be noise.
constexpr double least_gain = 1.02;

/// Some elements of a matmul's result, from its first to its last, computed in fp32.
class Sample {
 public:
  explicit Sample(const Matmul& matmul)
      : rows_(spread_over(matmul.result, 0)),
        columns_(spread_over(matmul.result, 1)),
        expected_(matmul.left.index_select(0, rows_)
                      .to(at::kFloat)
                      .mm(matmul.right.index_select(1, columns_).to(at::kFloat))
                      .mul_(matmul.scale)) {
    largest_ = expected_.abs().max().item<double>();
    if (matmul.bias.defined()) {
      expected_.add_(matmul.bias.index_select(0, columns_));
    }
  }

  bool is_telling() const { return largest_ > 0 && std::isfinite(largest_); }

  /// The results begin as other numbers of their size, which `run` must keep or overwrite.
  bool agrees(const Matmul& trial, const std::function<void()>& run) const {
    const bool activates = trial.activated.defined();
    trial.result.fill_(largest_);
    if (activates) {
      trial.activated.fill_(largest_);
    }
    run();
    return is_near(trial.result, trial.accumulates ? expected_.add(largest_) : expected_) &&
           (!activates || is_near(trial.activated, at::gelu(expected_, "tanh")));
  }

 private:
  static at::Tensor spread_over(const at::Tensor& matrix, int64_t axis) {
    constexpr int64_t gaps = 63;
    return at::arange(gaps + 1, matrix.options().dtype(at::kLong))
        .mul_(matrix.size(axis) - 1)
        .div_(gaps, "floor");
  }

  bool is_near(const at::Tensor& all, const at::Tensor& expected) const {
    const double tolerance = all.scalar_type() == at::kFloat ? 1e-3 : 1e-2;
    return sdk::relative_error(all.index_select(0, rows_).index_select(1, columns_), expected) <=
           tolerance;
  }

  at::Tensor rows_;
  at::Tensor columns_;
  at::Tensor expected_;
  double largest_ = 0;
};

}  // namespace

std::string Matmul::key() const {
  const auto of = [](const at::Tensor& matrix) {
    return std::format("{} {}x{} by {},{}", c10::toString(matrix.scalar_type()), matrix.size(0),
                       matrix.size(1), matrix.stride(0), matrix.stride(1));
  };
  return std::format("{} {} {} times {}{}{}", of(result), accumulates ? "+=" : "=", of(left),
                     of(right), bias.defined() ? " + bias" : "",
                     activated.defined() ? ", with GELU" : "");
}

void MatmulTuner::run(const Matmul& matmul, const PlainCall& plain) {
  const int choice = takes(matmul) ? choose(matmul, plain) : plain_call;
  if (choice > plain_call && choice < algorithms_->count(matmul)) {
    algorithms_->run(matmul, choice);
  } else {
    plain(matmul);
  }
}

bool MatmulTuner::takes(const Matmul& matmul) const {
  const auto has_order = [](const at::Tensor& matrix) {
    return matrix.stride(0) == 1 || matrix.stride(1) == 1;
  };
  return matmul.left.scalar_type() != at::kFloat &&
         static_cast<double>(2 * matmul.result.numel() * matmul.left.size(1)) >= least_flops_ &&
         has_order(matmul.left) && has_order(matmul.right) && matmul.result.stride(1) == 1 &&
         are_aligned(data_of(matmul.left), data_of(matmul.right), data_of(matmul.result),
                     data_of(matmul.bias), data_of(matmul.activated));
}

int MatmulTuner::choose(const Matmul& matmul, const PlainCall& plain) {
  const std::string key = matmul.key();
  if (const auto found = choices_.find(key); found != choices_.end()) {
    return found->second;
  }
  if (!may_measure_ || seconds_spent_ > most_seconds) {
    return plain_call;
  }
  const Stopwatch stopwatch;
  std::optional<int> choice = plain_call;
  try {
    choice = measure(matmul, plain);
  } catch (const c10::OutOfMemoryError&) {
    log::debug("no memory is left to measure " + key);
  }
  seconds_spent_ += stopwatch.seconds();
  return choice ? (choices_[key] = *choice) : plain_call;
}

std::optional<int> MatmulTuner::measure(const Matmul& matmul, const PlainCall& plain) {
  const Sample sample(matmul);
  if (!sample.is_telling()) {
    return std::nullopt;
  }
  Matmul trial = matmul;
  trial.result = matmul.result.new_empty_strided(matmul.result.sizes(), matmul.result.strides());
  const auto run_trial = [&](int algorithm) {
    algorithm == plain_call ? plain(trial) : algorithms_->run(trial, algorithm);
  };
  std::map<int, double> seconds{{plain_call, INFINITY}};
  for (int algorithm = 0; algorithm < algorithms_->count(trial); ++algorithm) {
    try {
      if (sample.agrees(trial, [&] { run_trial(algorithm); })) {
        seconds[algorithm] = INFINITY;
      } else {
        log::debug(std::format("algorithm {} is wrong for {}", algorithm, matmul.key()));
      }
    } catch (const std::runtime_error& refusal) {
      log::debug(refusal.what());
    }
  }
  log::debug(std::format("{} algorithms are right for {}", seconds.size() - 1, matmul.key()));
  // They take turns, since a GPU's clock changes as it warms up.
  constexpr int rounds = 3;
  constexpr int calls = 3;
  for (int round = 0; round < rounds; ++round) {
    for (auto& [algorithm, least] : seconds) {
      least = std::min(least, algorithms_->seconds_of([&] {
        for (int call = 0; call < calls; ++call) {
          run_trial(algorithm);
        }
      }));
    }
  }
  const auto [fastest, least] =
      *std::ranges::min_element(seconds, {}, [](const auto& entry) { return entry.second; });
  const double gain = seconds[plain_call] / least;
  if (gain < least_gain) {
    return plain_call;
  }
  log::debug(std::format("algorithm {} is {:.2f} times as fast as the plain call for {}", fastest,
                         gain, matmul.key()));
  return fastest;
}

StateScalars MatmulTuner::save_state() const {
  std::string lines;
  for (const auto& [key, choice] : choices_) {
    lines += std::format("{} {}\n", choice, key);
  }
  if (lines.empty()) {
    return {};
  }
  return {{{"matmul_library"}, algorithms_->version()}, {{"matmul_choices"}, lines}};
}

void MatmulTuner::restore_state(const StateScalars& scalars) {
  const auto library = scalars.find({"matmul_library"});
  const auto saved = scalars.find({"matmul_choices"});
  if (library == scalars.end() || saved == scalars.end() ||
      library->second != Value(algorithms_->version())) {
    return;
  }
  std::istringstream lines(saved->second.string());
  int choice = 0;
  for (std::string key; lines >> choice && std::getline(lines >> std::ws, key);) {
    choices_[key] = choice;
  }
}

}  // namespace trainer::cuda
