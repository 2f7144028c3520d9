// For a data source that can read the questions of multiple-choice tasks.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

struct Question {
  /// Stands once before the solved examples, which must have the same. It is often empty.
  std::string heading;
  std::string query;
  /// Each follows the query after a space.
  std::vector<std::string> choices;
  /// The place of the right one.
  size_t gold = 0;
};

class TaskSource {
 public:
  static constexpr std::string_view id = "task-source/1";

  /// Throws a Refusal that names the file and the line. Of several splits it reads the one for
  /// training if they `are_examples`, and otherwise a validation or test split.
  virtual std::vector<Question> read_questions(const std::string& path, bool are_examples) = 0;

 protected:
  ~TaskSource() = default;
};

}  // namespace trainer
