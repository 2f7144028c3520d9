// `plugins test`: runs the conformance kit on the components of one file.
#include <cstdlib>
#include <format>
#include <map>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "config/setting_filter.h"
#include "kit/checks.h"
#include "observe/text.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using kit::Result;

class TemporaryFolder {
 public:
  TemporaryFolder() : name_(absolute(fs::temp_directory_path()) / "trainer-kit-XXXXXX") {
    if (mkdtemp(name_.data()) == nullptr) {
      throw Refusal(std::format("cannot create {}: {}; set TMPDIR to another folder", name_,
                                sdk::last_system_error().message()));
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { sdk::remove_if_possible(name_); }

  fs::path path() const { return name_; }

 private:
  std::string name_;
};

std::vector<ComponentListing> components_to_test(const Catalog& catalog, const CommandLine& line) {
  if (fs::is_directory(line.operand)) {
    throw Refusal(std::format("{} is a folder; name one plugin's .so file", line.operand));
  }
  std::vector<ComponentListing> chosen;
  std::vector<std::string> names;
  for (const ComponentListing& listing : catalog.listings()) {
    if (equivalent(listing.file, line.operand)) {
      names.push_back(listing.name);
      if (line.second_operand.empty() || sdk::lower_case(line.second_operand) == listing.name) {
        chosen.push_back(listing);
      }
    }
  }
  if (chosen.empty()) {
    throw Refusal(std::format("{} has no component '{}'; it has {}", line.operand,
                              line.second_operand, sdk::join(names, ", ")));
  }
  return chosen;
}

class KitReport {
 public:
  explicit KitReport(bool as_json) : as_json_(as_json) {}

  void test(const kit::Subject& subject) {
    say(std::format("{} {}\n", name_of(subject.listing.kind), subject.listing.name));
    for (const kit::Check& check : kit::first_checks()) {
      if (const Result result = run(check, subject); result != Result::passed) {
        if (result == Result::skipped) {
          untried_.push_back(subject.listing.name);
        }
        return;
      }
    }
    for (const kit::Check& check : kit::checks_of(subject.listing.kind)) {
      run(check, subject);
    }
  }

  ExitCode finish(const std::string& file) {
    say(std::format("{} passed, {} skipped, {} failed\n", counts_[Result::passed],
                    counts_[Result::skipped], counts_[Result::failed]));
    if (as_json_) {
      print_records(records_, true);
    }
    if (!untried_.empty()) {
      log::error(std::format(
          "{} could not be tried; give what is needed, as in `trainer plugins test {} {} "
          "--SECTION.KEY=VALUE`",
          sdk::join(untried_, ", "), file, untried_.front()));
    }
    return counts_[Result::failed] > 0 ? ExitCode::failed
           : untried_.empty()          ? ExitCode::done
                                       : ExitCode::refused;
  }

 private:
  Result run(const kit::Check& check, const kit::Subject& subject) {
    const auto [result, reason] = kit::run_isolated([&] {
      log::set_sink([](log::Level, std::string_view) {});  // The faults are on purpose.
      check.run(subject);
    });
    const char* word = result == Result::passed    ? "passed"
                       : result == Result::skipped ? "skipped"
                                                   : "failed";
    ++counts_[result];
    records_.push_back({{"kind", name_of(subject.listing.kind)},
                        {"name", subject.listing.name},
                        {"check", check.name},
                        {"result", word},
                        {"reason", reason}});
    say(std::format("  {:9}{}{}{}\n", word, check.name, reason.empty() ? "" : ": ", reason));
    return result;
  }

  void say(const std::string& line) const {
    if (!as_json_) {
      print(printable(line));
    }
  }

  bool as_json_;
  std::map<Result, int> counts_;
  std::vector<Fields> records_;
  std::vector<std::string> untried_;
};

}  // namespace

ExitCode test_plugin_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  // The kit sets these for each of its checks.
  refuse_as_idle(settings_under(line.overrides,
                                {"run.dir", "run.steps", "run.resume", "checkpoint.dir", "mesh."}));
  KitReport report(line.json);
  for (const ComponentListing& listing : components_to_test(*invocation.catalog, line)) {
    const TemporaryFolder scratch;
    report.test({.listing = listing,
                 .catalog = invocation.catalog,
                 .plugins = line.plugins,
                 .overrides = line.overrides,
                 .demo_folder = invocation.demo_folder(),
                 .scratch = scratch.path()});
  }
  return report.finish(line.operand);
}

}  // namespace trainer
