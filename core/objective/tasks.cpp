#include "objective/tasks.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include <trainer/api/log.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/spelling.h>

#include "network/network.h"
#include "objective/scoring.h"
#include "state/same_everywhere.h"

namespace trainer {
namespace {

std::vector<Question> questions_in(const Options& options, const char* key,
                                   TaskSource& source) try {
  return source.read_questions(options.string(key), std::string_view(key) != "path");
} catch (const Error& error) {
  options.refuse(key, error.what());
}

/// For each heading, the text of its first solved examples.
std::map<std::string, std::string> solved_examples(const Options& options, TaskSource& source,
                                                   std::span<const Question> questions) {
  const int64_t shots = options.integer("shots");
  if (shots == 0) {
    options.warn_of_no_effect("shots_path", "while shots is 0");
    return {};
  }
  if (!options.has("shots_path") || options.string("shots_path") == options.string("path")) {
    options.refuse("shots", "name other questions as shots_path, such as the training split");
  }
  std::map<std::string, std::string> texts;
  std::map<std::string, int64_t> counts;
  for (const auto& [heading, query, choices, gold] : questions_in(options, "shots_path", source)) {
    if (counts[heading]++ < shots) {
      texts[heading] += std::format("{} {}\n\n", query, choices[gold]);
    }
  }
  for (const Question& question : questions) {
    if (counts[question.heading] < shots) {
      options.refuse("shots",
                     std::format("shots_path has only {} examples{}", counts[question.heading],
                                 question.heading.empty() ? "" : " of some subject"));
    }
  }
  return texts;
}

double characters_in(std::string_view text) {
  return static_cast<double>(
      std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; }));
}

}  // namespace

Tasks::Tasks(const Assembly& assembly) : assembly_(assembly) {
  sdk::Hasher hasher;
  for (const Tables::Entry& entry : assembly.configuration().core("eval").tables("task")) {
    tasks_.push_back(read(*entry.options));
    for (const TokenSequence& sequence : tasks_.back().sequences) {
      hasher.update(as_bytes(std::span(sequence.tokens)));
    }
  }
  if (!empty()) {
    require_same_files(assembly.world(), "tasks", "the fingerprint " + hasher.hex_digest());
  }
}

Tasks::Task Tasks::read(const Options& options) const {
  if (!options.has("path")) {
    throw Refusal(options.section() + " needs `path`, to name its questions");
  }
  auto* const source = assembly_.data().as<TaskSource>();
  const Tokenizer* const tokenizer = assembly_.data().tokenizer();
  if (source == nullptr || tokenizer == nullptr) {
    options.refuse("path", "this run's data has no text, so it cannot read questions");
  }
  Task task{&options,
            options.has("name") ? options.string("name")
                                : std::filesystem::path(options.string("path")).stem().string(),
            questions_in(options, "path", *source)};
  const auto is_plain = [](unsigned char one) {
    return std::isalnum(one) != 0 || one == '_' || one == '-';
  };
  if (task.name.empty() || !std::ranges::all_of(task.name, is_plain) ||
      std::ranges::count(tasks_, task.name, &Task::name) > 0) {
    options.refuse(options.has("name") ? "name" : "path",
                   "the task needs a `name` that is unique, and of letters, digits, _ and -");
  }
  if (options.has("limit") && options.integer("limit") < std::ssize(task.questions)) {
    task.questions.resize(options.integer("limit"));
  }
  std::map<std::string, std::string> examples = solved_examples(options, *source, task.questions);
  for (const Question& question : task.questions) {
    const std::string context = question.heading + examples[question.heading] + question.query;
    // Space at the end of the question belongs to the first token of the answer.
    const std::vector<int64_t> prompt =
        tokenizer->encode(context.substr(0, context.find_last_not_of(" \t\n\r\f\v") + 1));
    for (const std::string& choice : question.choices) {
      const std::vector<int64_t> whole = tokenizer->encode(std::format("{} {}", context, choice));
      if (prompt.empty() || whole.size() <= prompt.size()) {
        options.refuse("path", std::format("question {} or one of its choices has no tokens",
                                           &question - task.questions.data() + 1));
      }
      task.sequences.push_back(TokenSequence::of(prompt, std::span(whole).subspan(prompt.size())));
    }
  }
  return task;
}

int64_t Tasks::longest() const {
  int64_t most = 0;
  for (const Task& task : tasks_) {
    most = std::max(most, most_inputs(task.sequences));
  }
  return most;
}

void Tasks::cut_to_length() {
  const int64_t length = assembly_.sequence_length();
  for (Task& task : tasks_) {
    const int64_t needed = most_inputs(task.sequences);
    int64_t cut = 0;
    for (TokenSequence& sequence : task.sequences) {
      if (std::ssize(sequence.answer()) > length) {
        task.options->refuse(
            "path", std::format("a choice has {} tokens, and data.sequence_length is only {}",
                                sequence.answer().size(), length));
      }
      if (sequence.inputs() > length) {
        ++cut;
        sequence = TokenSequence::of(sequence.prompt().subspan(sequence.inputs() - length),
                                     sequence.answer());
      }
    }
    if (cut > 0) {
      log::warning(std::format(
          "{} of the {} sequences of the task {} lose their beginning, since they have up to {} "
          "tokens and data.sequence_length is {}",
          cut, task.sequences.size(), task.name, needed, length));
    }
  }
}

std::string Tasks::summary() const {
  std::vector<std::string> parts(tasks_.size());
  std::ranges::transform(tasks_, parts.begin(), [](const Task& task) {
    return std::format("{} with {} questions", task.name, task.questions.size());
  });
  return "tasks: " + sdk::join(parts, ", ");
}

std::pair<double, double> Tasks::count_right(std::span<const Question> questions,
                                             std::span<const TokenSequence> sequences) const {
  const BatchLayout layout{.micro_batch_size =
                               assembly_.configuration().core("eval").integer("micro_batch_size")};
  const at::Tensor sums = score_sequences(assembly_, assembly_.network(), sequences, layout, 1)
                              .sum(1, false, at::kDouble);
  if (std::isnan(sums.sum().item<double>())) {
    return {NAN, NAN};
  }
  std::pair<double, double> right;
  std::span<double> rest(sums.mutable_data_ptr<double>(), sequences.size());
  for (const Question& question : questions) {
    const std::span scores = rest.first(question.choices.size());
    const auto is_right = [&] {
      return std::ranges::max_element(scores) == scores.begin() + question.gold;
    };
    right.first += is_right() ? 1 : 0;
    for (size_t choice = 0; choice < scores.size(); ++choice) {
      scores[choice] /= characters_in(question.choices[choice]);
    }
    right.second += is_right() ? 1 : 0;
    rest = rest.subspan(scores.size());
  }
  return right;
}

bool Tasks::evaluate(Event& event, const std::function<bool()>& interrupted) const {
  const size_t at_a_time = size_t{64} * assembly_.mesh().data_parallel_size();
  for (const Task& task : tasks_) {
    std::pair<double, double> right;
    std::span<const TokenSequence> sequences(task.sequences);
    for (std::span<const Question> rest(task.questions); !rest.empty();) {
      if (interrupted()) {
        return false;
      }
      const std::span some = rest.first(std::min(at_a_time, rest.size()));
      size_t choices = 0;
      for (const Question& question : some) {
        choices += question.choices.size();
      }
      const auto [plain, normalized] = count_right(some, sequences.first(choices));
      right = {right.first + plain, right.second + normalized};
      rest = rest.subspan(some.size());
      sequences = sequences.subspan(choices);
    }
    const auto count = static_cast<double>(task.questions.size());
    event.with(task.name + "/acc", right.first / count);
    event.with(task.name + "/acc_norm", right.second / count);
  }
  return true;
}

}  // namespace trainer
