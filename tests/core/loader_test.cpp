#include <elf.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/stamp.h>
#include <trainer/sdk/io/file.h>

#include "loader/catalog.h"
#include "loader/plugin_stamp.h"
#include "messages.h"
#include "testing.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

std::string built_plugin(const std::string& name) {
  return sdk::read_file(fs::path(TEST_PLUGIN_DIRECTORY) / (name + ".so"), 1U << 26U);
}

std::string replaced(std::string text, std::string_view old, std::string_view with) {
  REQUIRE(text.find(old) != std::string::npos);
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size()) {
    text.replace(at, old.size(), with);
  }
  return text;
}

const std::string our_headers = "headers=" + host_versions().headers;
const std::string other_headers = "headers=0123456789abcdef";

std::string good_stamp() {
  return our_headers + "\nlibtorch=\ncomponents=optimizer:lion\n" TRAINER_STAMP_TOOLCHAIN;
}

/// A library that holds a stamp and no code, so whatever is said of it was found without loading.
std::string library_with(const std::string& stamp, const char* section = TRAINER_STAMP_SECTION) {
  const std::string names = '\0' + std::string(section) + '\0';
  std::array<Elf64_Shdr, 2> sections{};
  constexpr size_t contents = sizeof(Elf64_Ehdr) + sizeof(sections);
  sections[0] = {.sh_offset = contents, .sh_size = names.size()};
  sections[1] = {.sh_name = 1, .sh_offset = contents + names.size(), .sh_size = stamp.size()};
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
                          .e_type = ET_DYN,
                          .e_shoff = sizeof(Elf64_Ehdr),
                          .e_shentsize = sizeof(Elf64_Shdr),
                          .e_shnum = sections.size()};
  std::string bytes(contents, '\0');
  std::memcpy(bytes.data(), &header, sizeof(header));
  std::memcpy(bytes.data() + sizeof(header), sections.data(), sizeof(sections));
  return bytes + names + stamp;
}

/// An installation of its own, and no other place to search.
class Places {
 public:
  Places() { set_search_path(""); }
  ~Places() { set_search_path(""); }

  static void set_search_path(const std::string& value) {
    setenv("TRAINER_PLUGIN_PATH", value.c_str(), 1);
  }

  fs::path at(const char* relative) const { return folder_.path() / relative; }

  fs::path put(const char* relative, std::string_view bytes) const {
    fs::path file = folder_.write(relative, bytes);
    for (const fs::path& place : {file, file.parent_path()}) {
      fs::permissions(place, fs::perms::others_write, fs::perm_options::remove);
    }
    return file;
  }

  fs::path provider(const char* optimizer, const std::vector<fs::path>& named = {}) const {
    return Catalog(named, at("installed")).load(Kind::optimizer, optimizer).file;
  }

  std::string refusal(const char* optimizer, const std::vector<fs::path>& named = {}) const {
    return refusal_of([&] { provider(optimizer, named); });
  }

 private:
  ScratchFolder folder_;
};

TEST_CASE_FIXTURE(Places, "L2 a plugin is found in each kind of place, and the log names it") {
  const CapturedLog log;
  const fs::path file = put("my plugins/ü.so", built_plugin("stand_ins"));
  CHECK(provider("adamw", {file}) == file);
  CHECK(provider("adamw", {fs::relative(file.parent_path())}) == file);
  set_search_path(at("absent").string() + ':' + file.parent_path().string());
  CHECK(provider("AdamW") == file);
  set_search_path("");
  const fs::path installed = put("installed/a.so", built_plugin("stand_ins"));
  CHECK(provider("adamw") == installed);
  check_mentions(log.text(), {"loaded " + file.string(), "loaded " + installed.string()});
}

TEST_CASE_FIXTURE(Places, "L2 the working directory is never searched") {
  const CapturedLog log;
  put("work/a.so", built_plugin("stand_ins"));
  const fs::path before = fs::current_path();
  fs::current_path(at("work"));
  set_search_path("::.:../work");
  CHECK_THROWS_AS(provider("adamw"), Refusal);
  fs::current_path(before);
  check_mentions(log.text(), {"ignoring \".\"", "ignoring \"../work\""});
}

TEST_CASE_FIXTURE(Places, "only the chosen plugin is loaded, and only once") {
  const CapturedLog log;
  const fs::path file = put("installed/a.so", built_plugin("stand_ins"));
  put("installed/failing.so", built_plugin("failing"));
  put("installed/junk.so", "junk");
  Catalog catalog({}, at("installed"));
  CHECK(catalog.listings().size() == 10);
  CHECK(log.text().empty());
  const ComponentFactory& backend = catalog.load(Kind::backend, "cpu");
  CHECK(backend.summary == "A stand-in");
  Options options("backend");
  CHECK(backend.create(options) != nullptr);
  CHECK(catalog.load(Kind::model, "decoder").file == file);
  CHECK(log.text() == "loaded " + file.string() + '\n');
}

TEST_CASE_FIXTURE(Places, "L3 a missing plugin is refused with the places searched, in order") {
  put("installed/a.so", built_plugin("stand_ins"));
  const fs::path junk = put("named/junk.so", "junk");
  set_search_path(at("absent"));
  check_mentions(refusal("adam", {at("named")}),
                 {"nearest is \"adamw\"",
                  at("named").string() + ", " + at("absent").string() +
                      " (No such file or directory), " + at("installed").string(),
                  "skipped " + junk.string()});
  check_mentions(refusal("adamw", {at("gone.so")}), {at("gone.so"), "No such file"});
}

TEST_CASE_FIXTURE(Places, "L3 a plugin for another interface is refused with both versions") {
  const auto refusal_with = [&](std::string_view old, std::string_view with) {
    const fs::path file = put("installed/a.so", library_with(replaced(good_stamp(), old, with)));
    const std::string message = refusal("lion");
    check_mentions(message, {file, "rebuild"});
    return message + '\n';
  };
  check_mentions(refusal_with("libtorch=", "libtorch=1.13.0"),
                 {"LibTorch 1.13.0", "LibTorch " TRAINER_LIBTORCH_VERSION});
  check_mentions(refusal_with(our_headers, other_headers),
                 {"0123456789abcdef", host_versions().headers});
  check_mentions(refusal_with(our_headers, "sdk_level=2"), {"an earlier release"});
  check_mentions(refusal_with("=libstdc++", "=libc++"), {"with libc++", "with libstdc++"});
  check_mentions(refusal_with("cxx11_abi=1", "cxx11_abi=0"), {"ABI=0", "ABI=1"});
  check_mentions(refusal_with("containers=0", "containers=1"), {"DEBUG=1", "DEBUG=0"});
}

TEST_CASE_FIXTURE(Places, "another compiler, the same LibTorch and unknown lines are no obstacle") {
  std::string stamp = replaced(good_stamp(), "compiler=", "future=1\ncompiler=clang ");
  stamp = replaced(stamp, "libtorch=", "libtorch=" TRAINER_LIBTORCH_VERSION);
  const PluginStamp read = read_stamp(put("a.so", library_with(stamp)));
  CHECK(read.incompatibility.empty());
  CHECK(read.components == std::vector<ComponentName>{{Kind::optimizer, "lion"}});
}

TEST_CASE_FIXTURE(Places, "L3 a plugin that cannot be loaded is refused with the reason") {
  const std::string plugin = built_plugin("stand_ins");
  const auto refusal_for = [&](const char* name, const std::string& bytes) {
    return refusal("adamw", {put(name, bytes)});
  };
  check_mentions(refusal_for("a.so", replaced(plugin, "plugin_init", "plugin_exit")),
                 {"a.so", "lacks the entry point trainer_plugin_init"});
  check_mentions(refusal_for("b.so", replaced(plugin, "libtrainer_sdk", "libtrainer_abc")),
                 {"b.so", "libtrainer_abc.so: cannot open"});
  check_mentions(refusal_for("c.so", replaced(plugin, "transform:lora", "transform:dora")),
                 {"c.so", "transform:dora", "transform:lora", "COMPONENTS"});
  check_mentions(refusal_for("d.so", library_with(good_stamp(), ".data")), {"no plugin stamp"});
  check_mentions(refusal_for("e.so", "#!/bin/sh"), {"not a 64-bit ELF"});
  check_mentions(refusal_for("f.so", plugin.substr(0, plugin.size() / 2)), {"cut short"});
  check_mentions(refusal_for("g.so", library_with(replaced(good_stamp(), "optimizer", "oracle"))),
                 {"oracle:lion", "KIND:NAME"});
  check_mentions(refusal("failing", {put("h.so", built_plugin("failing"))}),
                 {"h.so", "no licence was found"});
}

TEST_CASE_FIXTURE(Places, "two files with one name are refused, but not one file found twice") {
  const fs::path installed = put("installed/a.so", built_plugin("stand_ins"));
  fs::create_symlink(installed, at("installed/link.so"));
  CHECK(provider("adamw", {installed, at("installed")}) == installed);
  const fs::path copy = put("copy.so", built_plugin("stand_ins"));
  check_mentions(refusal("adamw", {copy}), {"both", copy, installed});
}

TEST_CASE_FIXTURE(Places, "a stale copy gives way to the one that can be loaded, with a warning") {
  const CapturedLog log;
  const fs::path stale =
      put("installed/a.so", replaced(built_plugin("stand_ins"), our_headers, other_headers));
  const fs::path fresh = put("installed/b.so", built_plugin("stand_ins"));
  CHECK(provider("adamw") == fresh);
  check_mentions(log.text(), {stale, "other headers"});
}

TEST_CASE_FIXTURE(Places, "a plugin that anyone could replace is refused") {
  const fs::path file = put("installed/a.so", built_plugin("stand_ins"));
  for (const fs::path& exposed : {file, file.parent_path()}) {
    fs::permissions(exposed, fs::perms::others_write, fs::perm_options::add);
    const std::string reason = "anyone may write to " + exposed.string() + ';';
    check_mentions(refusal("adamw"), {reason, "chmod o-w"});
    check_mentions(refusal("adamw", {exposed}), {reason});
    fs::permissions(exposed, fs::perms::others_write, fs::perm_options::remove);
  }
  CHECK(provider("adamw") == file);
}

TEST_CASE_FIXTURE(Places, "a library cut short anywhere is refused") {
  const std::string whole = library_with(good_stamp());
  for (size_t size = 0; size < whole.size(); ++size) {
    CHECK_THROWS_AS(read_stamp(put("a.so", whole.substr(0, size))), Refusal);
  }
}

TEST_CASE_FIXTURE(Places, "a library with damaged bytes gives a refusal or a stamp, never worse") {
  std::mt19937 random(3);
  constexpr int trials = 3000;
  int refused = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::string bytes = library_with(good_stamp());
    for (size_t edits = 1 + (random() % 4); edits > 0; --edits) {
      // Runs of 0xFF make offsets and sizes whose sums overflow.
      const size_t length = 1 + (random() % 8);
      const auto byte = static_cast<char>(random() % 2 == 0 ? 0xFF : random());
      bytes.replace(random() % (bytes.size() - length), length, length, byte);
    }
    try {
      CHECK(read_stamp(put("a.so", bytes)).components.size() <= 1);
    } catch (const Refusal&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
  CHECK(refused < trials);
}

}  // namespace
}  // namespace trainer::testing
