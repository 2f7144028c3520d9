#include "config/configuration.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/error.h>

#include "cli/default_components.h"
#include "messages.h"
#include "saved_text.h"
#include "testing.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

using List = Value::List;
using Overrides = std::vector<std::pair<std::string, std::string>>;

constexpr std::string_view sample = R"(# Ein Beispiel, 例
[run]
steps = 200

[model]
note = """one
two"""
rope_scaling.factor = 2.0

[data]
train = ["texts/Müller 文.txt", "/texts/*.md"]

[optimizer]
name = "adamw"
lr = 1.0
betas = [0.9, 0.99]
weight_decay_on = "all"

[[transform]]
name = "lora"
rank = 4
)";

Catalog& stand_ins() {
  static Catalog catalog({}, TEST_PLUGIN_DIRECTORY, default_components());
  return catalog;
}

Settings settings_of(std::string_view toml, const Overrides& overrides = {}) {
  Settings settings = parse_settings(toml, "job.toml", "/jobs");
  for (const auto& [key, text] : overrides) {
    settings.push_back(parse_override(key, text));
  }
  return settings;
}

std::string resolved(const Settings& settings) {
  return Configuration(settings, stand_ins()).to_toml();
}

Value value_of(const std::string& key, const Settings& settings) {
  for (const Setting& setting : settings_of(resolved(settings))) {
    if (setting.key == key) {
      return setting.value;
    }
  }
  return {};
}

Value overridden(const std::string& key, const std::string& text) {
  return value_of(key, settings_of("", {{key, text}}));
}

std::string refusal_for(std::string_view toml, const Overrides& overrides = {}) {
  return refusal_of([&] { resolved(settings_of(toml, overrides)); });
}

TEST_CASE("each key reaches the core or its section's component") {
  Configuration configuration(settings_of(sample), stand_ins());
  CHECK(configuration.core("run").integer("steps") == 200);
  CHECK(configuration.core("optimizer").real("clip_norm") == 1.0);
  const ChosenComponent optimizer = configuration.component(Kind::optimizer);
  CHECK(optimizer.factory->name == "adamw");
  CHECK(optimizer.options->reals("betas") == std::vector{0.9, 0.99});
  CHECK(configuration.component(Kind::model).options->real("rope_scaling.factor") == 2.0);
  REQUIRE(configuration.transforms().size() == 1);
  CHECK(configuration.transforms()[0].options->integer("rank") == 4);
}

TEST_CASE("a component's key wins over the core's") {
  Configuration configuration(settings_of("[optimizer]\nname = 'clipper'\nclip_norm = 'own'"),
                              stand_ins());
  CHECK(configuration.component(Kind::optimizer).options->string("clip_norm") == "own");
  CHECK(configuration.core("optimizer").real("clip_norm") == 1.0);
}

TEST_CASE("a file gives the same configuration however it was saved") {
  const ScratchFolder folder;
  const auto from = [&](std::string_view bytes) {
    return resolved(read_settings(folder.write("my jobs/läuft.toml", bytes)));
  };
  const std::string clean = from(sample);
  for (const SavedText& saved : saved_forms(sample)) {
    CHECK_MESSAGE(from(saved.bytes) == clean, saved.form);
  }
  CHECK(from(sample.substr(0, sample.size() - 1)) == clean);
  CHECK(from("\n \n" + std::string(sample) + "\t\n\n") == clean);
}

TEST_CASE("a file gives the same configuration however its values were typed") {
  CHECK(resolved(settings_of("run.steps = 2e2\n"
                             "[optimizer]\nname = 'AdamW'\nlr = 1\nweight_decay_on = 'ALL'")) ==
        resolved(settings_of("[run]\nsteps = 200\n"
                             "[optimizer]\nlr = 1.0\nweight_decay_on = \"all\"")));
}

TEST_CASE("a no-break space is a space, except within a string") {
  CHECK(
      value_of("model.note", settings_of("\u00A0model.note\u00A0=\u00A0'a\u00A0z'\u00A0# it's")) ==
      Value("a\u00A0z"));
}

TEST_CASE("an empty file gives the defaults, with a warning") {
  const ScratchFolder folder;
  const CapturedLog log;
  CHECK(resolved(read_settings(folder.write("job.toml", ""))) == resolved({}));
  check_mentions(log.text(), {"job.toml is empty"});
}

TEST_CASE("an override is TOML, or a bare string, or what a shell left of either") {
  CHECK(overridden("optimizer.lr", "3e-4") == Value(3e-4));
  CHECK(overridden("optimizer.lr", ".5") == Value(0.5));
  CHECK(overridden("optimizer.betas", "[0.8, 0.9]") == Value(List{0.8, 0.9}));
  CHECK(overridden("optimizer.betas", "0.8,0.9") == Value(List{0.8, 0.9}));
  CHECK(overridden("optimizer.name", "AdamW") == Value("adamw"));
  CHECK(overridden("run.steps", "1_000") == Value(1000));
  CHECK(overridden("data.shuffle", "False") == Value(false));
  CHECK(overridden("checkpoint.keep", "All") == Value("all"));
  CHECK(overridden("model.note", "two words") == Value("two words"));
  CHECK(overridden("model.note", "\"quoted\"") == Value("quoted"));
  CHECK(overridden("model.note", "[a, b]") == Value("[a, b]"));
  CHECK(overridden("model.note", "007") == Value("007"));
  CHECK(overridden("model.note", "1.50") == Value("1.50"));
  CHECK(overridden("model.note", "2024-01-02") == Value("2024-01-02"));
  CHECK(overridden("model.note", "1\nother = 2") == Value("1\nother = 2"));
  CHECK(overridden("run.stop_signals", "TERM,usr1") == Value(List{"TERM", "USR1"}));
  CHECK(overridden("run.stop_signals", "[TERM, INT]") == Value(List{"TERM", "INT"}));
}

TEST_CASE("the last setting wins, even over a bad one") {
  CHECK(value_of("run.steps", settings_of("run.steps = 'many'",
                                          {{"run.steps", "5"}, {"run.steps", "6"}})) == Value(6));
}

TEST_CASE("a path is relative to its file, or in an override to the working directory") {
  CHECK(value_of("data.train", settings_of(sample)) ==
        Value(List{"/jobs/texts/Müller 文.txt", "/texts/*.md"}));
  CHECK(overridden("run.dir", "./2024/") == Value((fs::current_path() / "2024").string()));
  CHECK(overridden("run.dir", "2024") == Value((fs::current_path() / "2024").string()));
  CHECK(overridden("data.train", "synthetic") == Value("synthetic"));
  CHECK(overridden("data.train", "/a,b.txt") == Value(List{"/a,b.txt"}));
  CHECK(overridden("data.train", "[\"/a\", \"/b\"]") == Value(List{"/a", "/b"}));
  CHECK(overridden("data.train", "[/a b.txt, /c]") == Value(List{"/a b.txt", "/c"}));
  CHECK(overridden("data.train", "[ab]*[cd]") ==
        Value(List{(fs::current_path() / "[ab]*[cd]").string()}));
  if (const char* home = std::getenv("HOME")) {
    CHECK(overridden("run.dir", "~/run") == Value((fs::path(home) / "run").string()));
  }
}

TEST_CASE("a path climbs out of a linked folder as the system does") {
  const ScratchFolder folder;
  folder.write("real/jobs/job.toml", "run.dir = '../out'");
  fs::create_directory_symlink("real/jobs", folder.path() / "link");
  CHECK(value_of("run.dir", read_settings(folder.path() / "link/job.toml")) ==
        Value((folder.path() / "real/out").string()));
}

TEST_CASE("a transform is overridden by name or index, and added by name") {
  for (const char* key : {"transform.lora.rank", "transform.0.rank"}) {
    CHECK(value_of("transform.0.rank", settings_of(sample, {{key, "16"}})) == Value(16));
  }
  CHECK(value_of("transform.0.name", settings_of("", {{"transform.lora.rank", "2"}})) ==
        Value("lora"));
  const std::string twice = std::string(sample) + "[[transform]]\nname = 'lora'";
  check_mentions(refusal_for(twice, {{"transform.lora.rank", "2"}}), {"several", "index"});
  check_mentions(refusal_for("[[transform]]\nrank = 2"), {"job.toml:2", "`name`"});
}

TEST_CASE("D4 a misspelled key is refused with its place and the nearest name") {
  check_mentions(refusal_for("[run]\nseed = 1\nstpes = 5"),
                 {"run.stpes (job.toml:3)", "mean run.steps"});
  check_mentions(refusal_for("[optimizer]\nlearning_rate = 0.1"),
                 {"job.toml:2", "mean optimizer.lr?"});
  check_mentions(refusal_for("[optimizer]\nbetaz = 0.1"), {"\"adamw\"", "mean optimizer.betas?"});
  check_mentions(refusal_for("[[transform]]\nname = 'lora'\nrnak = 2"),
                 {"job.toml:3", "mean transform.lora.rank?"});
  check_mentions(refusal_for("", {{"scheduler.warmup", "5"}}),
                 {"scheduler.warmup (the command line)", "mean scheduler.warmup_steps?"});
  check_mentions(refusal_for("[model]\nlr = 0.1"), {"mean optimizer.lr?"});
  check_mentions(refusal_for("steps = 5"), {"job.toml:1", "needs a section", "run.steps"});
}

TEST_CASE("another trainer's name gets the option that means the same, in any section") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"max_length = 512", "mean data.sequence_length?"},
      {"[model]\nmax_length = 512", "mean data.sequence_length?"},
      {"[training]\nseq_len = 512", "mean data.sequence_length?"},
      {"[run]\nLearning-Rate = 1e-4", "mean optimizer.lr?"},
      {"[run]\ngradient_checkpointing = true", "mean model.recompute=layer?"},
      {"[activation_checkpoint]\nmode = 'full'", "mean model.recompute=layer?"},
      {"[checkpoint]\ninterval = 5", "mean checkpoint.every?"},
      {"[[datasets]]\npath = 'a'", "mean data.train?"},
      {"[[transform]]\nname = 'lora'\nr = 2", "mean transform.lora.rank?"},
      {"[data]\ngradient_accumulation_steps = 4", "data.batch_size to the global batch"},
      {"per_device_train_batch_size = 4", "data.batch_size to the global batch"},
      {"[training]\nbatch_size = 4", "data.batch_size to the global batch"},
      // These are only typos.
      {"[optimizer]\nr = 1", "mean optimizer.lr?"},
      {"[[optimizer.group]]\nlearning_rate = 1", "mean optimizer.group.0.lr?"}};
  for (const auto& [toml, told] : cases) {
    check_mentions(refusal_for(toml), {"job.toml:", told});
  }
}

TEST_CASE("D4 a misspelled table or component is refused with the nearest name") {
  check_mentions(refusal_for("\n[optimiser]\nlr = 0.1"), {"job.toml:3", "mean optimizer.lr?"});
  check_mentions(refusal_for("[shceduler]"), {"job.toml:1", "mean scheduler?"});
  check_mentions(refusal_for("cluster.size = 2"), {"The sections are", "run, backend"});
  check_mentions(refusal_for("[model.rope_scalign]"), {"model.rope_scaling.factor"});
  check_mentions(refusal_for("", {{"optimizer.name", "adam"}}),
                 {"the command line", "nearest is \"adamw\""});
}

TEST_CASE("D4 a wrong type is refused with its place and what is expected") {
  check_mentions(refusal_for("[run]\nsteps = 1.5"), {"run.steps = 1.5 (job.toml:2)", "integer"});
  check_mentions(refusal_for("[optimizer]\nlr = 'fast'"), {"optimizer.lr", "job.toml:2", "number"});
  check_mentions(refusal_for("", {{"optimizer.weight_decay_on", "none"}}),
                 {"the command line", "matrices or all"});
  check_mentions(refusal_for("", {{"optimizer.betas", "0.9"}}), {"a list of 2"});
  check_mentions(refusal_for("", {{"run.steps", "1,000"}}), {"run.steps", "integer"});
  check_mentions(refusal_for("optimizer = 'adamw'"), {"job.toml:1", "optimizer.name"});
  check_mentions(refusal_for("run.steps = '20'"), {"job.toml:1", "integer", "out the quotes"});
  check_mentions(refusal_for("[run.steps]"), {"run.steps (job.toml:1)", "not a table"});
  check_mentions(refusal_for("run.dir = 2024-01-02"), {"run.dir (job.toml:1)", "quotes"});
}

TEST_CASE("D5 a checkpoint option is refused when there is no checkpointer") {
  CHECK(value_of("checkpoint.name", settings_of("checkpoint.name = 'None'")) == Value("none"));
  check_mentions(refusal_for("checkpoint.keep = 2", {{"checkpoint.name", "none"}}),
                 {"checkpoint.keep (job.toml:1)", "no effect"});
}

TEST_CASE("a file that is no configuration is refused with the cause") {
  const ScratchFolder folder;
  check_mentions(refusal_of([&] { read_settings(folder.path() / "absent.toml"); }),
                 {"absent.toml", "No such file"});
  check_mentions(refusal_of([&] { read_settings(folder.path()); }), {"Is a directory"});
  check_mentions(refusal_for("[run]\nsteps: 5\n"), {"job.toml:2:", "not valid TOML", "steps: 5"});
  for (const char* text : {"run.steps = 5é", "run.dir = прогон", "é = 1"}) {
    check_mentions(refusal_for(text), {"job.toml:1:", "not valid TOML"});
  }
  check_mentions(refusal_for("[run]\nsteps = 5\nsteps = 6"), {"job.toml:3:"});
  check_mentions(refusal_for("\nrun.dir = 'caf\xE9'"), {"job.toml:2", "UTF-8"});
  check_mentions(refusal_for("", {{"run.dir", "caf\xE9"}}), {"run.dir", "UTF-8"});
  check_mentions(refusal_for(std::string(17U << 20U, ' ')), {"too large"});
  check_mentions(refusal_for("a = " + std::string(100'000, '[')), {"at most 16 deep"});
  std::string dotted;
  for (int part = 0; part < 100'000; ++part) {
    dotted += "a.";
  }
  check_mentions(refusal_for(dotted + "a = 1"), {"at most 16 deep"});
}

TEST_CASE("the resolved configuration reads back to the same values from any folder") {
  const std::string first = resolved(settings_of(sample));
  const Settings recorded = parse_settings(first, "config.toml", "/elsewhere");
  CHECK(resolved(recorded) == first);
  CHECK(Configuration(settings_of(sample), stand_ins()).changes_since(recorded).empty());
}

TEST_CASE("any value reads back from its TOML with the same bits") {
  const std::vector<std::string> letters{"a", "\"", "'", "\\", "\n",   "\r", "\t", "\x01", "\x7F",
                                         "#", "[",  ".", " ",  "\x1F", "é",  "文", "🙂"};
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string text;
    for (uint64_t length = random() % 40; length > 0; --length) {
      text += letters[random() % letters.size()];
    }
    const Value value = List{text, std::bit_cast<double>(random()), static_cast<int64_t>(random()),
                             std::ldexp(1.0, static_cast<int>(random() % 140) - 70)};
    const std::string toml = value.to_toml();
    REQUIRE_MESSAGE(settings_of("key = " + toml).at(0).value == value, toml);
  }
}

TEST_CASE("a mangled file is refused, or gives a configuration that reads back") {
  constexpr std::string_view letters = "[]{}=.,\"'#\\\n\r 0e-_:+a\xC3\xFF";
  std::mt19937 random(2);
  int refused = 0;
  constexpr int trials = 2000;
  for (int trial = 0; trial < trials; ++trial) {
    std::string text(sample);
    for (size_t edits = 1 + (random() % 3); edits > 0; --edits) {
      const size_t place = random() % text.size();
      const size_t removed = random() % 3;
      text.replace(place, removed, 1, letters[random() % letters.size()]);
    }
    std::string accepted;
    try {
      accepted = resolved(settings_of(text));
    } catch (const Refusal& refusal) {
      check_mentions(refusal.what(), {"job.toml"});
      ++refused;
      continue;
    }
    REQUIRE_MESSAGE(resolved(settings_of(accepted)) == accepted, text);
  }
  CHECK(refused > 0);
  CHECK(refused < trials);
}

std::map<std::string, OptionChange> changes(const Settings& before, const Settings& after) {
  std::map<std::string, OptionChange> by_key;
  for (const OptionChange& change :
       Configuration(after, stand_ins()).changes_since(settings_of(resolved(before)))) {
    by_key[change.key] = change;
  }
  return by_key;
}

TEST_CASE("R5 a changed option is listed with both values and its rule") {
  const auto found = changes(settings_of(sample), settings_of(sample, {{"optimizer.lr", "0.5"},
                                                                       {"model.width", "64"},
                                                                       {"data.shuffle", "false"}}));
  REQUIRE(found.size() == 3);
  CHECK(found.at("optimizer.lr").before == Value(1.0));
  CHECK(found.at("optimizer.lr").after == Value(0.5));
  CHECK(found.at("optimizer.lr").rule == OnResume::applies);
  CHECK(found.at("model.width").rule == OnResume::fixed);
  CHECK(found.at("data.shuffle").rule == OnResume::guarded);
}

TEST_CASE("another component or a new transform is one change, and a newer option is none") {
  const auto swapped = changes({}, settings_of("optimizer.name = 'clipper'"));
  REQUIRE(swapped.size() == 1);
  CHECK(swapped.at("optimizer.name").rule == OnResume::fixed);

  const auto added = changes({}, settings_of("[[transform]]\nname = 'lora'"));
  REQUIRE(added.size() == 1);
  CHECK(added.at("transform.0.name").rule == OnResume::fixed);

  Settings older = settings_of(resolved({}));
  REQUIRE(std::erase_if(older, [](const Setting& line) { return line.key == "model.width"; }) == 1);
  CHECK(Configuration({}, stand_ins()).changes_since(older).empty());
}

}  // namespace
}  // namespace trainer::testing
