#include "cli/command_line.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <format>
#include <string_view>

#include <CLI/CLI.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/url.h>

#include "cli/commands.h"
#include "cli/other_names.h"
#include "cli/output.h"

namespace trainer {
namespace {

constexpr std::string_view overrides_help =
    "Set any option of the configuration as --SECTION.KEY=VALUE.\n"
    "`trainer config` shows them, and `trainer plugins NAME` explains them.\n"
    "--backend=NAME is short for --backend.name=NAME.\n"
    "--ckpt=NAME|none is short for --checkpoint.name=NAME|none.";

constexpr std::string_view training_examples = R"(Examples:
  Fine-tune a model of the Hugging Face Hub on chats with LoRA, talk to it, and export it:
    trainer train --run.init_from=HuggingFaceTB/SmolLM2-135M-Instruct --data.train=chats.jsonl \
      --transform.lora.rank=16 --optimizer.lr=2e-4 --run.epochs=3 --run.dir=runs/chat
    trainer chat runs/chat
    trainer ckpt convert runs/chat my-model --to=hf --merge-lora

  Train a new model on a text:
    trainer train --data.train=book.txt --model.preset=tiny --run.steps=2000 --run.dir=runs/book

  Take the options from a file, see what will be learned, and train with one of them changed:
    trainer data show job.toml
    trainer train job.toml --data.batch_size=32

  To resume a run, repeat its command.

)";

/// The key that `--name` sets; empty if it is no override.
std::string override_key(std::string_view name) {
  if (name == "--backend") {
    return "backend.name";
  }
  if (name == "--ckpt") {
    return "checkpoint.name";
  }
  return name.starts_with("--") && name.find('.') != std::string_view::npos
             ? std::string(name.substr(2))
             : "";
}

struct SortedArguments {
  Settings overrides;
  std::vector<std::string> options;
  /// The command and its operand.
  std::vector<std::string> words;
};

/// Looks for the flag in this command and in those below it. Returns null if none has it.
const CLI::Option* find_flag(const CLI::App& command, const std::string& name) {
  const CLI::Option* option = command.get_option_no_throw(name);
  for (const CLI::App* inner : command.get_subcommands({})) {
    option = option != nullptr ? option : find_flag(*inner, name);
  }
  return option;
}

/// Which overrides exist depends on the plugins chosen, so they cannot be declared to the parser.
/// An option's value may look like anything, an override or a command included.
SortedArguments sort_arguments(const std::vector<std::string>& arguments, const CLI::App& app) {
  SortedArguments sorted;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& argument = *next++;
    const size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    const std::string key = override_key(name);
    const auto take_value = [&] {
      if (equals != std::string::npos) {
        return argument.substr(equals + 1);
      }
      if (next == arguments.end() || (!key.empty() && next->starts_with("--"))) {
        throw Refusal(std::format("{0} needs a value: {0}=VALUE", name));
      }
      return *next++;
    };
    const CLI::Option* flag = name.starts_with("--") ? find_flag(app, name) : nullptr;
    if (!key.empty()) {
      sorted.overrides.push_back(parse_override(key, take_value()));
    } else if (flag != nullptr && flag->get_expected_min() > 0) {
      sorted.options.insert(sorted.options.end(), {name, take_value()});
    } else {
      (argument.starts_with('-') ? sorted.options : sorted.words).push_back(argument);
    }
    // The value of an unknown flag is left out, or it would be refused first, as a command.
    const bool is_unknown =
        key.empty() && flag == nullptr && name.starts_with("--") && name != "--";
    if (is_unknown && equals == std::string::npos && next != arguments.end() &&
        !next->starts_with('-') && app.get_subcommand_no_throw(*next) == nullptr) {
      ++next;
    }
  }
  return sorted;
}

class Parser {
 public:
  Parser() {
    app_.add_flag("--version", "Print the versions of the program, LibTorch and the plugins");
    app_.footer(std::string(overrides_help));
    app_.require_subcommand(1);
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);

    with_hosts(add(app_, train_command, "train",
                   "Train, or resume; with no file and no data, run the demo"))
        ->add_option("CONFIG.toml", line_.operand, "The configuration file");
    add_check_command();
    add_config_commands();
    add_plugin_commands();
    with_checkpoint(add(app_, eval_command, "eval", "Evaluate a checkpoint on validation data"))
        ->add_flag("--all", line_.all, "Evaluate every checkpoint of the run, oldest first");

    add_generate_command();
    add_chat_command();
    add_report_command();

    add_checkpoint_commands(*app_.add_subcommand("ckpt", "Inspect, convert and time checkpoints")
                                 ->require_subcommand(1));
    add_data_commands(
        *app_.add_subcommand("data", "Show a step's sequences, tokenize text, or train a tokenizer")
             ->require_subcommand(1));
  }

  std::vector<std::string> words_after(const std::vector<std::string>& arguments) const {
    const CLI::App* command = &app_;
    for (const std::string& argument : arguments) {
      if (const CLI::App* inner = command->get_subcommand_no_throw(argument)) {
        command = inner;
      }
    }
    std::vector<std::string> words;
    for (const CLI::App* inner : command->get_subcommands({})) {
      words.push_back(inner->get_name());
    }
    std::vector<const CLI::Option*> options = command->get_options();
    if (command == &app_) {
      std::ranges::copy(app_.get_subcommand("train")->get_options(), std::back_inserter(options));
    }
    for (const CLI::Option* option : options) {
      for (const std::string& name : option->get_lnames()) {
        words.push_back("--" + name + (option->get_expected_min() > 0 ? "=" : ""));
      }
    }
    return words;
  }

  std::optional<CommandLine> parse(const std::vector<std::string>& typed) {
    SortedArguments sorted = sort_arguments(typed, app_);
    std::vector<std::string> arguments = std::move(sorted.words);
    if (!arguments.empty() && arguments.front() == "help") {
      arguments.erase(arguments.begin());
      sorted.options.emplace_back("--help");
    }
    const auto given = [&](std::string_view option) {
      return std::ranges::find(sorted.options, option) != sorted.options.end();
    };
    if (arguments.empty() && given("--version")) {
      std::erase(sorted.options, "--version");
      with_json(add(app_, version_command, "version", "Print the versions"));
      arguments.emplace_back("version");
    }
    if (arguments.empty() ? !given("--help") && !given("-h") : !is_command(arguments.front())) {
      check_not_misspelled(arguments);
      arguments.insert(arguments.begin(), "train");
    }
    arguments.insert(arguments.end(), sorted.options.begin(), sorted.options.end());
    try {
      app_.parse(std::vector(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::Success& answer) {
      print(line_.command == train_command ? training_examples : "");
      app_.exit(answer);
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      throw Refusal(explain_usage(error));
    }
    check_sampling(line_.sampling);
    check_paths();
    line_.overrides = std::move(sorted.overrides);
    line_.plugins.assign(plugins_.begin(), plugins_.end());
    if (line_.command == test_plugin_command) {
      line_.plugins.emplace_back(line_.operand);
    } else if (checks_memory_ || checks_coordinates_) {
      line_.command = checks_memory_ ? memory_command : coordinates_command;
    }
    return line_;
  }

 private:
  static constexpr const char* checkpoint_help = "A checkpoint's path, RUN, RUN@STEP or RUN@best";

  void add_check_command() {
    CLI::App* check = with_hosts(with_json(
        add(app_, check_command, "check", "Set a run up and read a batch, but write nothing")));
    check->add_option("CONFIG.toml", line_.operand, "The configuration file");
    CheckFlags& flags = line_.check;
    CLI::Option* one_step = check->add_flag("--one-step", flags.one_step,
                                            "Also run one training step, and evaluate one batch");
    CLI::Option* coordinates =
        check
            ->add_flag(
                "--coordinates", checks_coordinates_,
                "Instead, run muP's coordinate check: show how activations grow with the width")
            ->excludes(one_step);
    check
        ->add_option("--widths", flags.widths,
                     "The widths for --coordinates; 128,256,512,1024 by default")
        ->delimiter(',')
        ->take_all()
        ->needs(coordinates);
    CLI::Option* memory =
        check
            ->add_flag("--memory", checks_memory_,
                       "Instead, only estimate the memory, for any mesh, without starting workers")
            ->excludes(one_step, coordinates);
    const std::map<std::string, double> units{
        {"MB", 1e6}, {"GB", 1e9}, {"TB", 1e12}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
    check
        ->add_option("--device-memory", flags.device_memory,
                     "For --memory: plan for a GPU of this size, such as 16GB, or with "
                     "--backend=cpu for a CPU")
        ->transform(CLI::AsNumberWithUnit(units, CLI::AsNumberWithUnit::Options(
                                                     CLI::AsNumberWithUnit::CASE_INSENSITIVE |
                                                     CLI::AsNumberWithUnit::UNIT_REQUIRED))
                        .description(""))
        ->check(CLI::Range(1e6, 1e15).description(""))
        ->type_name("SIZE")
        ->needs(memory);
  }

  void add_config_commands() {
    CLI::App* config = with_workers(with_json(
        add(app_, config_command, "config", "Print the resolved configuration, or import one")));
    config->add_option("CONFIG.toml", line_.operand, "The configuration file");
    CLI::App* import =
        add(*config, import_command, "import", "Translate a configuration of MaxText or Model Zoo");
    import->add_option("FILE.yaml", line_.operand, "The MaxText or Model Zoo configuration file")
        ->required();
    import
        ->add_option("OVERRIDE", line_.import.overrides,
                     "Overrides as key=value, with MaxText's or Model Zoo's keys")
        ->take_all();
    constexpr int most_devices = 1 << 20;
    add_count(import, "--devices", line_.import.devices, 1,
              "The number of devices of the original run, if its batch size is per device",
              most_devices);
  }

  void add_plugin_commands() {
    CLI::App* plugins =
        with_json(add(app_, plugins_command, "plugins",
                      "List the components or show one's options; create and test plugins"));
    plugins->add_option("NAME", line_.operand, "A component, or a section of the configuration");
    plugins->add_flag("--markdown", line_.markdown, "Print the option reference as Markdown")
        ->excludes("--json");
    CLI::App* test = with_json(
        add(*plugins, test_plugin_command, "test", "Run the conformance tests on a plugin"));
    test->add_option("FILE.so", line_.operand, "The plugin")->required();
    test->add_option("NAME", line_.second_operand, "Test only this component of the plugin");
    CLI::App* create = add(*plugins, new_plugin_command, "new", "Create a plugin from a template");
    create
        ->add_option(
            "KIND", line_.operand,
            "backend, optimizer, scheduler, checkpointer, model, data, transform or objective")
        ->required();
    create->add_option("NAME", line_.second_operand, "The name of the component and of its folder")
        ->required();
  }

  void add_generate_command() {
    CLI::App* generate = with_checkpoint(
        add(app_, generate_command, "generate", "Continue a text, or answer a message"));
    Sampling& sampling = line_.sampling;
    CLI::Option* prompt = generate->add_option("--prompt", sampling.prompt, "The text to continue");
    CLI::Option* prompts =
        generate
            ->add_option("--prompts", sampling.prompts_file,
                         "Instead, a JSON Lines file with one prompt per line")
            ->type_name("FILE")
            ->check([](const std::string& path) { return path.empty() ? "it needs a file" : ""; })
            ->excludes(prompt);
    generate
        ->add_option("--batch-size", sampling.batch_size,
                     "How many prompts to generate for at a time")
        ->check(CLI::Range(1, 1 << 16).description(""))
        ->capture_default_str()
        ->needs(prompts);
    CLI::Option* chat =
        generate->add_flag("--chat", sampling.chat, "Answer the prompt as a user's message");
    add_system_flag(generate)->needs(chat);
    generate->add_option("--tokens", sampling.tokens, "The maximum number of new tokens")
        ->default_str(std::to_string(Sampling::usual_tokens));
    add_sampling_flags(generate);
  }

  void add_chat_command() {
    CLI::App* chat =
        with_json(add(app_, chat_command, "chat",
                      "Chat with a model, on a terminal or line by line from standard input"));
    chat->add_option("CHECKPOINT", line_.operand, checkpoint_help)->required();
    add_system_flag(chat);
    chat->add_option(
        "--tokens", line_.sampling.tokens,
        "The maximum number of tokens in an answer; by default, all that fit the context");
    add_sampling_flags(chat);
  }

  void add_sampling_flags(CLI::App* command) {
    Sampling& sampling = line_.sampling;
    command->add_flag("--ignore-end", sampling.ignore_end,
                      "Keep generating after the end-of-text token");
    Sampler& sampler = sampling.sampler;
    command
        ->add_option("--temperature", sampler.temperature,
                     "The sampling temperature; 0 is greedy decoding")
        ->capture_default_str();
    command->add_option("--top-k", sampler.top_k,
                        "Sample from the k most likely tokens; 0 for all");
    command->add_option(
        "--top-p", sampler.top_p,
        "Nucleus sampling: sample from the most likely tokens with this total probability");
    command->add_option("--seed", sampling.seed, "The random seed for sampling")
        ->capture_default_str();
  }

  /// An empty message is one too, which replaces a template's default. CLI11 would take it as none.
  CLI::Option* add_system_flag(CLI::App* command) {
    return command->add_option_function<std::string>(
        "--system", [this](const std::string& text) { line_.sampling.system = text; },
        "The system message");
  }

  void add_report_command() {
    CLI::App* report = with_json(add(app_, report_command, "report",
                                     "Write an HTML report with the curves and events of runs"));
    report->add_option("RUN", line_.report.runs, "The folders of the runs to compare")
        ->take_all()
        ->required();
    report->add_option("--out", line_.report.out, "The HTML file to write")
        ->type_name("FILE")
        ->capture_default_str();
  }

  static void check_sampling(const Sampling& sampling) {
    const auto [temperature, top_k, top_p] = sampling.sampler;
    if (sampling.tokens.value_or(0) < 0 || top_k < 0 || temperature < 0 ||
        !std::isfinite(temperature)) {
      throw Refusal("--tokens, --temperature and --top-k take a number of at least 0");
    }
    if (top_p < 0 || top_p > 1 || std::isnan(top_p)) {
      throw Refusal("--top-p takes a probability from 0 to 1, such as 0.9");
    }
    if (sampling.chat && sampling.prompt.empty() && sampling.prompts_file.empty()) {
      throw Refusal("--chat needs the user's message: --prompt=TEXT");
    }
  }

  /// An operand is a path, or a name that has no slash. A checkpoint may be in a bucket too.
  void check_paths() const {
    const DataFlags& data = line_.data;
    std::vector<std::string> operands{line_.operand, line_.second_operand};
    if (std::ranges::count(
            std::array{list_checkpoints_command, show_command, verify_command, diff_command,
                       convert_command, eval_command, generate_command, chat_command},
            line_.command) > 0) {
      std::erase_if(operands, sdk::is_bucket_url);
    }
    for (const std::vector<std::string>& paths :
         {operands, {data.tokenizer, data.out, line_.report.out}, line_.report.runs, plugins_}) {
      if (const auto url = std::ranges::find_if(paths, sdk::is_url); url != paths.end()) {
        throw Refusal(std::format("{}: {}", *url, sdk::url_in_place_of_path));
      }
    }
  }

  void add_checkpoint_commands(CLI::App& ckpt) {
    const auto add_one = [&](Command command, const char* name, const char* help,
                             const char* operand, const char* operand_help = checkpoint_help) {
      CLI::App* added = with_json(add(ckpt, command, name, help));
      added->add_option(operand, line_.operand, operand_help)->required(command != bench_command);
      return added;
    };
    add_one(list_checkpoints_command, "ls", "List a run's checkpoints", "RUN",
            "The run's folder, or a folder of checkpoints");
    add_one(show_command, "show", "List what a checkpoint holds", "CHECKPOINT");
    add_one(verify_command, "verify", "Read a whole checkpoint, and verify it", "CHECKPOINT");
    add_one(diff_command, "diff", "Compare the states in two checkpoints", "A")
        ->add_option("B", line_.second_operand, "Another")
        ->required();

    CLI::App* convert =
        add_one(convert_command, "convert",
                "Convert a checkpoint to another format, or export a model", "CHECKPOINT");
    convert
        ->add_option("DESTINATION", line_.second_operand,
                     "The folder or the file to write, or its URL")
        ->required();
    convert
        ->add_option("--to", line_.conversion.to,
                     "The format: hf, gguf, orbax, mdl or another checkpointer")
        ->type_name("NAME")
        ->required();
    convert
        ->add_option("--layout", line_.conversion.layout,
                     "The naming scheme of the arrays: trainer, maxtext, maxtext-unscanned, "
                     "modelzoo or peft")
        ->type_name("NAME");
    convert
        ->add_option("--dtype", line_.conversion.dtype,
                     "The dtype of the floats: fp32, bf16, fp16 or fp64; for gguf also q8_0, "
                     "q4_k_m and others")
        ->type_name("TYPE");
    convert->add_flag("--merge-lora", line_.conversion.merge_lora,
                      "Write only the model, with its LoRA adapters merged into the weights");

    CLI::App* bench =
        with_hosts(add_one(bench_command, "bench", "Time saves and restores, without training",
                           "CONFIG.toml", "The configuration file"));
    add_count(bench, "--saves", line_.saves, 1,
              "The number of saves to time in each tier; 3 by default");
  }

  void add_data_commands(CLI::App& data) {
    DataFlags& flags = line_.data;
    CLI::App* show = with_hosts(with_json(add(
        data, show_data_command, "show", "Print a step's sequences, with their targets marked")));
    show->add_option("RUN", line_.operand, "A run's folder, or a configuration as for train");
    show->add_option("--step", flags.step, "The step to show, past or future")
        ->check(CLI::Range(int64_t{1}, int64_t{1'000'000'000'000}))
        ->capture_default_str();

    CLI::App* tokenize = with_json(
        add(data, tokenize_command, "tokenize", "Tokenize text or records, and write token files"));
    tokenize->add_option("FILE", flags.files, "Files, folders or globs")->take_all()->required();
    tokenize->add_option("--tokenizer", flags.tokenizer, "A model, a tokenizer.json, or bytes")
        ->type_name("PATH")
        ->required();
    tokenize->add_option("--out", flags.out, "The folder to create")->type_name("PATH")->required();
    tokenize
        ->add_option("--bits", flags.bits,
                     "The bits per stored token id; by default, the fewest that fit")
        ->check(CLI::IsMember({8, 16, 32}));
    tokenize
        ->add_option("--shard-tokens", flags.shard_tokens,
                     "The tokens per shard file; by default, as in the token cache")
        ->check(CLI::Range(int64_t{1}, int64_t{4'000'000'000}));

    CLI::App* train = with_json(add(data, train_tokenizer_command, "train-tokenizer",
                                    "Train a byte-level BPE tokenizer on text or records"));
    train->add_option("FILE", flags.files, "Files, folders or globs")->take_all()->required();
    train
        ->add_option("--vocab-size", flags.vocab_size,
                     "The vocabulary size, including special tokens")
        ->check(CLI::Range(1, 1 << 21).description(""))
        ->required();
    train->add_option("--out", flags.out, "The folder to create")->type_name("PATH")->required();
    train
        ->add_option("--special-token", flags.special_tokens,
                     "An additional special token, which is never split")
        ->take_all()
        ->allow_extra_args(false);
    train
        ->add_option("--chat-template", flags.chat_template,
                     "The chat template, in Jinja; ChatML by default")
        ->type_name("FILE");
  }

  CLI::App* add(CLI::App& parent, Command command, const char* name, const char* help) {
    CLI::App* added = parent.add_subcommand(name, help);
    // This is called for a command, and then for its subcommand, which so takes precedence.
    added->preparse_callback([this, command](size_t /*arguments*/) { line_.command = command; });
    added->add_option("--plugin", plugins_, "Also load this plugin, or the plugins in this folder")
        ->type_name("PATH")
        ->take_all()
        ->allow_extra_args(false);
    return added;
  }

  CLI::App* with_json(CLI::App* command) {
    command->add_flag("--json", line_.json, "Print JSON");
    return command;
  }

  CLI::App* with_checkpoint(CLI::App* command) {
    command->add_option("CHECKPOINT", line_.operand, checkpoint_help)->required();
    return with_hosts(with_json(command));
  }

  /// Parses the count itself, since CLI11 would take 010 as octal and say little of a wrong value.
  static void add_count(CLI::App* command, const char* name, std::optional<int>& count, int least,
                        const char* help, int most = 4096) {
    const auto take = [name, &count, least, most](const std::string& text) {
      const char* end = text.data() + text.size();
      int value = -1;
      if (std::from_chars(text.data(), end, value).ptr != end || value < least || value > most) {
        throw Refusal(std::format("{} takes a whole number from {} to {}, not '{}'", name, least,
                                  most, text));
      }
      count = value;
    };
    command->add_option_function<std::string>(name, take, help)->type_name("N");
  }

  CLI::App* with_workers(CLI::App* command) {
    add_count(command, "--workers", line_.launch.workers, 1, "Worker processes on each host");
    add_count(command, "--nodes", line_.launch.nodes, 1,
              "The number of hosts, each running this command");
    return command;
  }

  CLI::App* with_hosts(CLI::App* command) {
    add_count(with_workers(command), "--node-rank", line_.launch.node_rank, 0,
              "The index of this host, from 0");
    const auto take = [this](const std::string& text) {
      line_.launch.rendezvous = Address::parse(text);
      if (!line_.launch.rendezvous) {
        throw Refusal(std::format(
            "--rendezvous takes HOST:PORT with a port from 1 to 65535, as in node1:29500 or "
            "[fd00::1]:29500, not '{}'",
            text));
      }
    };
    command->add_option_function<std::string>("--rendezvous", take, "The address of the first host")
        ->type_name("HOST:PORT");
    return command;
  }

  std::string remedy_for_flag(const std::string& flag) const {
    const Command command = line_.command;
    std::string advice;
    if (command == chat_command && (flag == "--workers" || flag == "--nodes")) {
      advice = "a chat runs on one worker, and `trainer generate --chat` answers on several";
    } else if (command == generate_command || command == chat_command) {
      advice = advice_for_generation_flag(flag);
    } else if (takes_configuration(command) || command == config_command ||
               command == show_data_command) {
      advice = advice_for_training_flag(flag);
    }
    return advice.empty() ? "those of the configuration need their section, as in "
                            "--run.steps=100; see trainer --help"
                          : advice;
  }

  std::string explain_usage(const CLI::ParseError& error) const {
    const std::vector<std::string> extras = app_.remaining(true);
    const auto option = std::ranges::find_if(
        extras, [](const std::string& extra) { return extra.starts_with('-'); });
    if (option != extras.end()) {
      const std::string flag = option->substr(0, option->find('='));
      return std::format("{} is not an option of this command; {}", flag, remedy_for_flag(flag));
    }
    for (const auto& [name, subcommands] :
         {std::pair("ckpt", "ls, show, verify, diff, convert or bench"),
          {"data", "show, tokenize or train-tokenizer"}}) {
      if (app_.got_subcommand(name)) {
        const std::vector<CLI::App*> given = app_.get_subcommand(name)->get_subcommands();
        return given.empty() ? std::format("{} takes a subcommand: {}", name, subcommands)
                             : std::format("{}; see trainer {} {} --help", error.what(), name,
                                           given[0]->get_name());
      }
    }
    return std::format("{}; see trainer --help", error.what());
  }

  std::vector<std::string> commands() const {
    std::vector<std::string> names;
    for (const CLI::App* command : app_.get_subcommands({})) {
      names.push_back(command->get_name());
    }
    return names;
  }

  bool is_command(const std::string& word) const {
    return std::ranges::count(commands(), word) > 0;
  }

  void check_not_misspelled(const std::vector<std::string>& words) const {
    std::error_code ignored;
    if (!words.empty() && words.front().find_first_of("./") == std::string::npos &&
        !std::filesystem::exists(words.front(), ignored)) {
      const std::string advice = advice_for_command(words.front());
      throw Refusal(std::format("'{}' is neither a command nor a file; {}", words.front(),
                                advice.empty()
                                    ? std::format("the nearest command is {} (see trainer --help)",
                                                  sdk::nearest(words.front(), commands()))
                                    : advice));
    }
  }

  CLI::App app_{"Trains language models. With no command, it runs `train`.", "trainer"};
  CommandLine line_;
  std::vector<std::string> plugins_;
  bool checks_coordinates_ = false;
  bool checks_memory_ = false;
};

}  // namespace

std::optional<CommandLine> parse_command_line(const std::vector<std::string>& arguments) {
  if (!arguments.empty() && arguments.front() == "--complete") {
    return CommandLine{.command = complete_command,
                       .typed = {arguments.begin() + 1, arguments.end()}};
  }
  return Parser().parse(arguments);
}

std::vector<std::string> words_after(const std::vector<std::string>& arguments) {
  return Parser().words_after(arguments);
}

std::filesystem::path destination_of(const std::string& operand) {
  if (operand.empty()) {
    throw Refusal("the destination is empty; name a folder or a file");
  }
  const std::filesystem::path path = std::filesystem::absolute(operand);
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace trainer
