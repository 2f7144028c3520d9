#include "report/page.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <format>
#include <set>
#include <string_view>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>

#include "observe/text.h"
#include "page_template.h"

namespace trainer::report {
namespace {

using Json = nlohmann::json;

// These bound the size of the file, however long the runs are.
constexpr size_t most_buckets_of_a_run = 16'000;
constexpr size_t most_buckets_of_all_runs = 24'000;
constexpr size_t fewest_buckets_of_a_run = 2'000;
constexpr size_t buckets_for_each_non_finite_mark = 40;
constexpr size_t most_marks_of_a_kind = 100;
constexpr size_t most_options = 1'000;
constexpr size_t longest_text = 400;

std::string shown_text(std::string_view text) {
  return text.size() <= longest_text
             ? printable(text)
             : printable(text.substr(0, sdk::whole_characters(text.substr(0, longest_text)))) + "…";
}

/// Rounds to six digits, or gives a string if the number is not finite.
Json shown_number(double number) {
  if (!std::isfinite(number)) {
    return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
  }
  std::array<char, 32> digits{};
  const char* end =
      std::to_chars(digits.begin(), digits.end(), number, std::chars_format::scientific, 5).ptr;
  std::from_chars(digits.begin(), end, number);
  return number;
}

Json describe_curve(const Curve& curve, size_t most_buckets) {
  Json buckets = Json::array();
  for (const auto& [first, last, mean, low, high] : curve.buckets(most_buckets)) {
    buckets.push_back(first == last
                          ? Json{first, shown_number(mean)}
                          : Json{first, shown_number(mean), last, low.step, shown_number(low.value),
                                 high.step, shown_number(high.value)});
  }
  Json non_finite = Json::array();
  for (const auto& [first, last, count] :
       curve.non_finite(std::max<size_t>(most_buckets / buckets_for_each_non_finite_mark, 1))) {
    non_finite.push_back({{"first", first.step},
                          {"last", last},
                          {"value", shown_number(first.value)},
                          {"count", count}});
  }
  return {{"buckets", std::move(buckets)},
          {"nonFinite", std::move(non_finite)},
          {"latest", shown_number(curve.points().back().value)}};
}

Json describe_curves(const Curves& curves, size_t most_buckets) {
  Json described = Json::array();
  for (const auto& [name, curve] : curves) {
    if (!curve.points().empty()) {
      described.push_back(describe_curve(curve, most_buckets / curves.size()));
      described.back()["name"] = shown_text(name);
    }
  }
  return described;
}

Json describe_marks(const Timeline& timeline) {
  Json marks = Json::array();
  for (const Mark& mark : timeline.marks(most_marks_of_a_kind)) {
    marks.push_back({{"kind", mark.kind},
                     {"step", mark.step},
                     {"time", mark.time},
                     {"reached", mark.reached},
                     {"text", shown_text(mark.text)},
                     {"path", shown_text(mark.path)},
                     {"count", mark.count}});
  }
  return marks;
}

Json describe_goodput(const Goodput& goodput) {
  const Goodput::Seconds seconds = goodput.seconds();
  Json uses = Json::array();
  for (size_t use = 0; use < seconds.size(); ++use) {
    uses.push_back({{"use", Goodput::names.at(use)}, {"seconds", seconds.at(use)}});
  }
  return uses;
}

/// A row for each key, those that differ first. A run whose options are unknown differs in none.
Json describe_options(const std::vector<std::optional<OptionTexts>>& runs) {
  std::set<std::string> keys;
  for (const auto& options : runs) {
    for (const auto& [key, value] : options.value_or(OptionTexts())) {
      keys.insert(key);
    }
  }
  keys.erase("run.dir");  // It always differs, and the runs' names say how.
  std::vector<Json> rows;
  for (const std::string& key : keys) {
    Json values = Json::array();
    std::set<std::string> distinct;
    for (const auto& options : runs) {
      const std::string value = options && options->contains(key) ? options->at(key) : "";
      values.push_back(options ? Json(shown_text(value)) : Json());
      if (options) {
        distinct.insert(value);
      }
    }
    rows.push_back(
        {{"key", shown_text(key)}, {"values", values}, {"differs", distinct.size() > 1}});
  }
  std::ranges::stable_partition(rows, [](const Json& row) { return row["differs"].get<bool>(); });
  rows.resize(std::min(rows.size(), most_options));
  return rows;
}

/// Escapes `<`, so that nothing in the JSON can end the script element that holds it.
std::string inert_json(const Json& json) {
  std::string text;
  for (const char letter : json.dump()) {
    text += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return text;
}

}  // namespace

void Page::add(const std::string& name, const RunHistory& history) {
  const size_t buckets = std::clamp(most_buckets_of_all_runs / expected_runs_,
                                    fewest_buckets_of_a_run, most_buckets_of_a_run);
  runs_ += runs_.empty() ? "" : ",";
  runs_ += inert_json({{"name", shown_text(name)},
                       {"ending", shown_text(history.timeline.ending())},
                       {"step", history.timeline.step()},
                       {"time", history.timeline.time()},
                       {"parameters", history.parameters ? Json(*history.parameters) : Json()},
                       {"training", describe_curves(history.training, buckets)},
                       {"evaluation", describe_curves(history.evaluation, buckets)},
                       {"marks", describe_marks(history.timeline)},
                       {"goodput", describe_goodput(history.goodput)}});
  options_.push_back(history.options);
}

std::string Page::html() const {
  constexpr std::string_view slot = "{{data}}";
  return std::string(page_template)
      .replace(page_template.find(slot), slot.size(),
               std::format(R"({{"runs":[{}],"options":{}}})", runs_,
                           inert_json(describe_options(options_))));
}

// Every release's page opens with the same lines, up to its style.
bool is_report(const std::filesystem::path& file) {
  constexpr std::string_view opening = page_template.substr(0, page_template.find("<style>"));
  const sdk::File opened = sdk::File::open(file);
  return opened.size() >= opening.size() && opened.read_at(0, opening.size()) == opening;
}

}  // namespace trainer::report
