#include "samples.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

std::string entry(const char* name, const char* shape, const char* offsets,
                  const char* dtype = "U8") {
  return std::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

/// Of a file with four bytes of elements.
std::string with_entries(const std::string& entries) {
  return safetensors_of('{' + entries + '}', "abcd");
}

TEST_CASE("empty tensors, scalars, metadata and padding are sound") {
  SampleModel model("{}", {});
  model.write("model.safetensors",
              with_entries(entry("b", "[]", "[0,4]", "I32") + ',' + entry("a", "[3,0]", "[4,4]") +
                           ',' + entry("c", "[0]", "[0,0]") + R"(,"__metadata__":{"a:":"b"}  )"));
  CHECK(read_array(model.stored(), {"b"}) == "abcd");
  CHECK(read_array(model.stored(), {"a"}).empty());
}

TEST_CASE("each fault of a header is Damage that names the file") {
  const std::string sound = entry("a", "[4]", "[0,4]");
  const std::multimap<std::string, std::string> files{
      {"too short", "abc"},
      {"claims a header", std::string(8, '\xff') + "{}"},
      {"claims a header", with_entries(sound).substr(0, 20)},
      {"parse error", safetensors_of("{\"a\":", "")},
      {"parse error", with_entries(entry("\xff", "[4]", "[0,4]"))},
      {"no JSON object", safetensors_of("[]", "")},
      {"nested", safetensors_of(std::string(100'000, '['), "")},
      {"a name twice", with_entries(sound + ',' + sound)},
      {"__metadata__", with_entries(sound + R"(,"__metadata__":{"a":1})")},
      {"no dtype", with_entries(R"("a":7)")},
      {"its shape", with_entries(entry("a", "[-2,-2]", "[0,4]"))},
      {"its shape", with_entries(entry("a", "[4.0]", "[0,4]"))},
      {"its shape", with_entries(entry("a", "4", "[0,4]"))},
      {"its data_offsets", with_entries(entry("a", "[4]", "[18446744073709551614,2]"))},
      {"do not hold", with_entries(entry("a", "[4]", "[4,0]"))},
      {"do not hold", with_entries(entry("a", "[4]", "[0]"))},
      {"do not hold", with_entries(entry("a", "[4]", "[0,4]", "F32"))},
      {"do not hold", with_entries(sound + ',' + entry("b", "[4294967296,4294967296]", "[4,4]"))},
      {"overlaps", with_entries(sound + ',' + entry("b", "[2]", "[2,4]"))},
      {"a gap", with_entries(entry("a", "[3]", "[1,4]"))},
      {"follow its last", with_entries(entry("a", "[3]", "[0,3]"))},
      {"ends within a", with_entries(entry("a", "[5]", "[0,5]"))}};
  SampleModel model("{}", {});
  for (const auto& [cause, bytes] : files) {
    model.write("model.safetensors", bytes);
    check_mentions(message_of<Damage>([&] { model.stored(); }).c_str(),
                   {"model.safetensors", cause});
  }
  model.write("model.safetensors", with_entries(entry("a", "[8]", "[0,4]", "F4")));
  check_mentions(refusal_of([&] { model.stored(); }), {"dtype F4"});
}

TEST_CASE("a changed byte of the header or of config.json gives an Error or a readable model") {
  const std::map<std::string, std::string> files{
      {"model.safetensors", safetensors_of(gpt2_tensors())}, {"config.json", gpt2_config()}};
  SampleModel model(gpt2_config(), gpt2_tensors());
  Dice dice(7);
  int refused = 0;
  for (const auto& [name, sound] : files) {
    for (int trial = 0; trial < 400; ++trial) {
      std::string bytes = sound;
      bytes[dice.below(sound.find(name == "config.json" ? "}" : "}}"))] =
          "0123456789-e.[]{}\",:\xff"[dice.below(21)];
      model.write(name, bytes);
      try {
        CheckpointReader& ours = model.ours();
        for (const StoredArray& array : ours.arrays()) {
          read_array(ours, array.path);
        }
      } catch (const Error&) {
        ++refused;
      }
    }
    model.write(name, sound);
  }
  CHECK(refused > 400);
}

TEST_CASE("an index must agree with its shards, and keep to its folder") {
  SampleModel model("{}", {});
  fs::remove(model.path() / "model.safetensors");
  const SampleTensors second = drawn({{"b", {2}}, {"c", {3}}});
  model.write("one", safetensors_of(drawn({{"a", {2}}})));
  model.write("two", safetensors_of(second));
  const fs::path outside = model.scratch.write("outside", safetensors_of(drawn({{"a", {2}}})));
  const auto index = [&](const std::string& place_of_a, const std::string& more = R"(,"c":"two")") {
    model.write("model.safetensors.index.json",
                std::format(R"({{"weight_map":{{"a":{},"b":"two"{}}}}})", place_of_a, more));
    return [&] { model.stored(); };
  };
  index(R"("one")");
  CHECK(read_array(model.stored(), {"c"}) == second.at("c").bytes());

  for (const std::string& place : std::vector<std::string>{
           R"("../outside")", '"' + outside.string() + '"', R"("one\u0000")", R"("")", "7"}) {
    CHECK(message_of<Damage>(index(place)) == containing("no file beside it"));
  }
  CHECK(message_of<Damage>(index(R"("three")")) == containing("shard three is missing"));
  CHECK(message_of<Damage>(index(R"("two")")) == containing("whether a is there"));
  CHECK(message_of<Damage>(index(R"("one")", "")) == containing("whether c is there"));
  model.write("model.safetensors.index.json", R"({"weight_map":[]})");
  CHECK(message_of<Damage>([&] { model.stored(); }) == containing("no weight_map"));
}

TEST_CASE("a link is followed within the folder and into a hub cache, and nowhere else") {
  SampleModel model(llama_config(), {});
  const auto link_to = [&](const std::string& target) {
    model.scratch.write(target, safetensors_of(llama_tensors()));
    fs::remove(model.path() / "model.safetensors");
    fs::create_symlink("../" + target, model.path() / "model.safetensors");
  };
  for (const char* target : {"model/inner/weights", "models--a--b/blobs/0123"}) {
    link_to(target);
    CHECK(model.ours().arrays().size() == llama_tensors().size());
  }
  link_to("private/blobs/0123");
  check_mentions(refusal_of([&] { model.stored(); }), {"leads out of its folder"});
  fs::remove(model.scratch.path() / "private/blobs/0123");
  CHECK(message_of<Damage>([&] { model.stored(); }) == containing("model.safetensors"));
}

TEST_CASE("weights that are absent, or in another form, get a remedy") {
  SampleModel model(llama_config(), {});
  const auto refusal = [&] { return refusal_of([&] { model.stored(); }); };
  model.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\nsize 5\n");
  check_mentions(refusal(), {"git lfs pull"});
  fs::remove(model.path() / "model.safetensors");
  check_mentions(refusal(), {"download or copy the weights"});
  model.write("config.json", R"({"of": "another program"})");
  CHECK(model.hf->open(model.path()) == nullptr);
  model.write("pytorch_model.bin", "");
  check_mentions(refusal(), {"pytorch_model.bin", "save_pretrained"});
}

TEST_CASE("a file that shrinks once it is open is Damage") {
  SampleModel model(llama_config(), llama_tensors());
  CheckpointReader& reader = model.stored();
  fs::resize_file(model.path() / "model.safetensors", 100);
  CHECK_THROWS_AS(read_array(reader, {"lm_head.weight"}), Damage);
}

}  // namespace
}  // namespace trainer::testing
