// `plugins new`: writes a small working project from the installed templates.
#include <algorithm>
#include <cctype>
#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

Kind kind_named(const std::string& name) {
  std::vector<std::string> names;
  for (int index = 0; index < kinds_of_plugin; ++index) {
    if (names.emplace_back(name_of(static_cast<Kind>(index))) == sdk::lower_case(name)) {
      return static_cast<Kind>(index);
    }
  }
  throw Refusal(std::format("'{}' is no kind of plugin; the nearest is {} (there are: {})", name,
                            sdk::nearest(name, names), sdk::join(names, ", ")));
}

/// The name becomes a folder, a CMake target, a class and a word of the configuration.
void check_name(Kind kind, const std::string& name, const Catalog& catalog) {
  constexpr size_t longest = 64;
  if (name.empty() || name.size() > longest || name.front() < 'a' || name.front() > 'z' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos) {
    throw Refusal(std::format(
        "'{}' cannot name a plugin; use up to {} small letters, digits, _ and -, a letter first",
        name, longest));
  }
  for (const ComponentListing& listing : catalog.listings()) {
    if (listing.kind == kind && listing.name == name) {
      throw Refusal(std::format("{} has a {} called {}; choose another name", listing.file.string(),
                                name_of(kind), name));
    }
  }
  if (name == "none" || name == "auto") {
    throw Refusal(std::format("'{}' has a meaning of its own; choose another name", name));
  }
}

/// The suffix keeps the name from clashing with a class of the SDK.
std::string class_name_of(const std::string& name) {
  std::string camel;
  bool begins_word = true;
  for (const char letter : name) {
    if (std::isalnum(letter) != 0) {
      camel += begins_word ? static_cast<char>(std::toupper(letter)) : letter;
    }
    begins_word = std::isalnum(letter) == 0;
  }
  return camel + "Plugin";
}

std::string replace_all(std::string text, std::string_view mark, std::string_view replacement) {
  for (size_t at = text.find(mark); at != std::string::npos;
       at = text.find(mark, at + replacement.size())) {
    text.replace(at, mark.size(), replacement);
  }
  return text;
}

std::string for_a_shell(const std::string& word) {
  const bool is_plain = std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("/._-").find(letter) != std::string::npos;
  });
  return is_plain ? word : '\'' + replace_all(word, "'", R"('\'')") + '\'';
}

std::string flag_that_chooses(Kind kind) {
  return kind == Kind::checkpointer ? "ckpt"
         : kind == Kind::transform  ? "transform.0.name"
                                    : std::format("{}.name", name_of(kind));
}

}  // namespace

ExitCode new_plugin_command(const Invocation& invocation) {
  check_overrides(OptionUse::nothing, invocation);
  const Kind kind = kind_named(invocation.line.operand);
  const std::string& name = invocation.line.second_operand;
  check_name(kind, name, *invocation.catalog);
  const fs::path folder = fs::absolute(name);
  if (sdk::is_present(folder)) {
    throw Refusal(std::format("{} exists already; choose another name", folder.string()));
  }

  const auto filled = [&](const std::string& file) {
    constexpr size_t largest = size_t{1} << 20U;
    const bool has_tensors = kind == Kind::backend || kind == Kind::optimizer ||
                             kind == Kind::model || kind == Kind::transform ||
                             kind == Kind::objective;
    std::string text =
        sdk::read_file(invocation.prefix / "share/trainer/templates" / file, largest);
    text = replace_all(text, "MyPlugin", class_name_of(name));
    text = replace_all(text, "my_plugin", name);
    text = replace_all(text, "@KIND@", name_of(kind));
    return replace_all(text, "@LIBTORCH@", has_tensors ? " LIBTORCH" : "");
  };
  const std::string source = filled(std::format("{}.cpp", name_of(kind)));
  const std::string project = filled("CMakeLists.txt.in");
  try {
    sdk::create_folders(folder);
    sdk::write_file(folder / "plugin.cpp", source);
    sdk::write_file(folder / "CMakeLists.txt", project);
  } catch (const sdk::FileError& error) {
    sdk::remove_if_possible(folder);
    throw Refusal(error.what());
  }
  print(std::format(
      "# Wrote {0}/plugin.cpp and its project. To build it, test it and train with it:\n"
      "cmake -S {0} -B {0}/build -DTrainer_ROOT={1}\n"
      "cmake --build {0}/build\n"
      "ctest --test-dir {0}/build --output-on-failure\n"
      "{2} --plugin={0}/build/{0}.so --{3}={0} --run.steps=100 --run.dir=runs/{0}\n",
      name, for_a_shell(invocation.prefix), for_a_shell(invocation.prefix / "bin/trainer"),
      flag_that_chooses(kind)));
  return ExitCode::done;
}

}  // namespace trainer
