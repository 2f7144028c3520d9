// The multiple-choice tasks of `[[eval.task]]`, scored as lm-evaluation-harness scores them: the
// model's answer is the choice whose tokens are the likeliest after the question.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <trainer/api/tasks.h>

#include "assembly/assembly.h"
#include "observe/events.h"

namespace trainer {

class Tasks {
 public:
  /// Reads and tokenizes them. Every worker calls it, before the assembly is fitted to its data.
  explicit Tasks(const Assembly& assembly);

  bool empty() const { return tasks_.empty(); }
  /// The sequence length at which no question is cut.
  int64_t longest() const;
  /// Call it once the sequence length is settled. As there, a question loses its beginning.
  void cut_to_length();
  std::string summary() const;

  /// Adds each task's accuracies to the event. Returns false if it was `interrupted`.
  bool evaluate(Event& event, const std::function<bool()>& interrupted) const;

 private:
  struct Task {
    const Options* options = nullptr;
    std::string name;
    std::vector<Question> questions;
    /// For each choice of each question in turn.
    std::vector<TokenSequence> sequences;
  };

  Task read(const Options& options) const;
  /// Counts the right answers, by the likelihood and by that for each character.
  std::pair<double, double> count_right(std::span<const Question> questions,
                                        std::span<const TokenSequence> sequences) const;

  const Assembly& assembly_;
  std::vector<Task> tasks_;
};

}  // namespace trainer
