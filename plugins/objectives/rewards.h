// Scores completions: by a built-in rule, or by the user's program.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <trainer/api/coordinator.h>
#include <trainer/api/data.h>
#include <trainer/api/options.h>
#include <trainer/api/sampling.h>

namespace trainer::objectives {

struct Attempt {
  const DataRecord* record = nullptr;
  const GeneratedTokens* completion = nullptr;
};

class Regex;

class Rewards {
 public:
  static void declare_options(Options& options);
  explicit Rewards(Options& options);
  ~Rewards();

  bool needs_answers() const;
  /// Throws a Refusal if it cannot score.
  void check() const;
  void check_answer(const std::string& answer) const;

  /// Every worker calls it, and scores some of the groups. Throws an ObjectiveFailure on all.
  std::vector<double> of(std::span<const Attempt> attempts, int64_t group_size,
                         const Tokenizer& tokenizer, Coordinator& workers) const;

 private:
  double by_rule(const std::string& completion, const DataRecord& record) const;
  std::vector<double> by_program(std::span<const Attempt> attempts,
                                 const Tokenizer& tokenizer) const;

  const Options& options_;
  std::unique_ptr<const Regex> regex_;
};

}  // namespace trainer::objectives
