#include <filesystem>
#include <random>
#include <set>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "saved_text.h"
#include "toy_model.h"

namespace trainer::testing {
namespace {

std::string refusal_of_path(const std::filesystem::path& path) {
  return refusal_of([&] { tokenizer_with({{"tokenizer", path.string()}}); });
}

std::pair<std::string, std::string> digests_of(const TextTokenizer& tokenizer) {
  return {tokenizer.text_digest(), tokenizer.chat_digest()};
}

void check_copies_load_alike(const TextTokenizer& tokenizer) {
  const ScratchFolder copies;
  for (const std::filesystem::path& file : tokenizer.files()) {
    copy_file(file, copies.path() / file.filename());
  }
  for (const auto& [name, text] : tokenizer.amended_files()) {
    copies.write(name, text);
  }
  CHECK(digests_of(*tokenizer_with({{"tokenizer", copies.path().string()}})) ==
        digests_of(tokenizer));
}

std::unique_ptr<TextTokenizer> with_added(const std::string& tokenizer, const Value::List& tokens) {
  Options options("data");
  data::declare_tokenizer_options(options);
  options.set("tokenizer", tokenizer, "the test");
  options.set("add_tokens", tokens, "the test");
  return data::make_tokenizer(options);
}

std::string small_sentencepiece_model() {
  const std::string input = sdk::read_file(fixture("fuzz/tokenizer/sound-sentencepiece"), SIZE_MAX);
  const std::string_view heading = "=== tokenizer.model\n";
  return input.substr(input.find(heading) + heading.size());
}

}  // namespace

TEST_CASE("added tokens follow all others, and are in the digests and the copies") {
  const ToyModel toy;
  toy.folder.write("tokenizer_config.json",
                   R"({"added_tokens_decoder": {"266": {"content": "<x>"}}})");
  const auto plain = toy.load();
  CHECK(plain->amended_files().empty());
  const auto grown = with_added(toy.folder.path(), {"<a\",}>", "ab", "</s>", "<b>", "<b>"});
  CHECK(grown->vocab_size() == 269);
  CHECK(grown->encode("<b>aab<x><a\",}>") ==
        std::vector<int64_t>{ToyModel::start_id, 268, 'a', 257, 266, 267});
  CHECK(grown->decode(std::vector<int64_t>{268}) == "<b>");
  CHECK(grown->text_digest() != plain->text_digest());
  check_copies_load_alike(*grown);

  const ScratchFolder copies;
  for (const auto& [name, text] : grown->amended_files()) {
    copies.write(name, text);
  }
  CHECK(digests_of(*with_added(copies.path(), {"<b>"})) == digests_of(*grown));

  check_mentions(refusal_of([] { with_added("bytes", {"<a>"}); }), {"data.add_tokens", "bytes"});
  for (const std::string& token : {std::string(), std::string("\xFF"), std::string(1025, 'a')}) {
    check_mentions(refusal_of([&] { with_added(toy.folder.path(), {token}); }),
                   {"data.add_tokens", "1024"});
  }
}

TEST_CASE("a file of SentencePiece is read under any name, and its copies load alike") {
  const ScratchFolder folder;
  const auto file = folder.write("mine.model", small_sentencepiece_model());
  const auto alone = tokenizer_with({{"tokenizer", file.string()}});
  CHECK(alone->decode(alone->encode("the ｋing</s>")) == "the king</s>");
  CHECK(alone->closing() == TokenId{2});
  CHECK(alone->amended_files().empty());
  check_copies_load_alike(*alone);
  check_copies_load_alike(*with_added(file, {"<a>"}));

  folder.write("tokenizer.model", small_sentencepiece_model());
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "T5Tokenizer"})");
  check_mentions(refusal_of_path(folder.path()), {"T5Tokenizer", "save_pretrained"});
  folder.write("tokenizer.model", "version https://git-lfs.github.com/spec/v1\n");
  check_mentions(refusal_of_path(folder.path()), {"git lfs pull"});
}

TEST_CASE("a file of SentencePiece that is cut short is refused, and a damaged one does no harm") {
  const std::string intact = small_sentencepiece_model();
  const ScratchFolder folder;
  const CapturedLog quiet;
  std::mt19937 random(5);
  int loaded = 0;
  for (int trial = 0; trial < 60; ++trial) {
    const auto file = folder.write("tokenizer.model", intact.substr(0, random() % intact.size()));
    check_mentions(refusal_of_path(file), {"damaged"});
    std::string bytes = intact;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    folder.write("tokenizer.model", bytes);
    try {
      const auto tokenizer = tokenizer_with({{"tokenizer", file.string()}});
      CHECK(std::ranges::max(tokenizer->encode("the ｋing é\xFF")) < tokenizer->vocab_size());
      ++loaded;
    } catch (const Refusal& refusal) {
      check_mentions(refusal.what(), {"tokenizer"});
    }
  }
  CHECK(loaded > 10);
}

TEST_CASE("the token that ends a document comes from the first source that names one") {
  ToyModel toy;
  CHECK(toy.load()->closing() == ToyModel::end_id);
  toy.folder.write("config.json", R"({"eos_token_id": [50256, 10, 11]})");
  CHECK(toy.load()->closing() == TokenId{10});
  toy.folder.write("tokenizer_config.json", R"({"eos_token": {"content": "<|im_end|>"}})");
  CHECK(toy.load()->closing() == ToyModel::turn_id);
  CHECK(toy.load({{"end_token", "\n\n"}})->closing() == TokenId{261});
  check_mentions(toy.refusal({{"end_token", "<eos>"}}), {"data.end_token", "no one token"});

  toy.folder.write("generation_config.json", R"({"eos_token_id": [7, 265]})");
  CHECK(toy.load()->end_tokens() == std::vector<int64_t>{ToyModel::turn_id, 7});
}

TEST_CASE("a tokenizer may have no token to open or end a document") {
  ToyModel toy;
  toy.description.erase("added_tokens");
  toy.description.erase("post_processor");
  const auto tokenizer = toy.load();
  CHECK(tokenizer->end_tokens().empty());
  CHECK(shown(*tokenizer, tokenizer->completion("a,", "b")) == "a,{b}");
}

TEST_CASE("copies of its files load to the same digests") {
  ToyModel toy;
  for (const char* name : {"config.json", "generation_config.json", "added_tokens.json",
                           "special_tokens_map.json", "chat_template.json", "model.safetensors"}) {
    toy.folder.write(name, "{}");
  }
  toy.folder.write("tokenizer_config.json", R"({"eos_token": "<|im_end|>"})");
  toy.folder.write("chat_template.jinja", "{{ messages[-1].content }}");
  const auto whole = toy.load();
  CHECK(whole->files().size() == 8);
  check_copies_load_alike(*whole);
  CHECK(toy.load({{"tokenizer", (toy.folder.path() / "tokenizer.json").string()}})->files() ==
        whole->files());

  const auto alone =
      toy.load({{"tokenizer", toy.folder.write("mine.json", toy.description.dump()).string()}});
  CHECK(alone->files().size() == 1);
  check_copies_load_alike(*alone);
}

TEST_CASE("a digest changes with whatever changes the ids") {
  ToyModel toy;
  std::set<std::string> of_text;
  std::set<std::string> of_chats;
  const auto note = [&](const TokenizerSettings& settings) {
    of_text.insert(toy.load(settings)->text_digest());
    of_chats.insert(toy.load(settings)->chat_digest());
  };
  note({});
  note({{"tokenizer", "bytes"}});
  note({{"end_token", "a"}});
  toy.description["model"]["merges"].erase(0);
  note({});
  CHECK(of_text.size() == 4);

  note({{"chat.format", "chatml"}});
  note({{"chat.user_suffix", "\n"}});
  toy.folder.write("chat_template.jinja", "{{ bos_token }}");
  note({});
  toy.folder.write("tokenizer_config.json", R"({"bos_token": "<s>"})");
  note({});
  toy.folder.write("added_tokens.json", R"({"<new>": 266})");
  note({});
  CHECK(of_text.size() == 4);
  CHECK(of_chats.size() == 9);
}

TEST_CASE("files load alike however they were saved") {
  ToyModel toy;
  const std::string chat = "{% for m in messages %}\né{{ m.content }}\n{% endfor %}\n";
  toy.folder.write("chat_template.jinja", chat);
  const auto expected = digests_of(*toy.load());
  const std::vector<SavedText> chats = saved_forms(chat);
  const std::vector<SavedText> descriptions = saved_forms(toy.description.dump(1));
  for (size_t form = 0; form < chats.size(); ++form) {
    CAPTURE(chats[form].form);
    toy.folder.write("chat_template.jinja", chats[form].bytes);
    toy.folder.write("tokenizer.json", descriptions[form].bytes);
    CHECK(digests_of(*tokenizer_with({{"tokenizer", toy.folder.path().string()}})) == expected);
  }
}

TEST_CASE("a path that holds no tokenizer is refused with the remedy") {
  const ScratchFolder folder;
  check_mentions(refusal_of_path(folder.path() / "absent"), {"data.tokenizer", "no such folder"});
  check_mentions(refusal_of_path(folder.path()), {"has no tokenizer.json"});
  const auto vocabulary = folder.write("vocab.json", "{}");
  check_mentions(refusal_of_path(folder.path()), {"vocab.json", "save_pretrained"});
  check_mentions(refusal_of_path(vocabulary), {"only a tokenizer.json"});
  folder.write("tokenizer.model", "IQ== 0\nIg== 1\n");
  check_mentions(refusal_of_path(folder.path()), {"tokenizer.model", "tiktoken"});

  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"{\n\"model\": {", "line 2"},
           {"[]", "no JSON object"},
           {"{}", "no model"},
           {std::string(100000, '['), "nests deeper"},
           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}}) {
    check_mentions(refusal_of_path(folder.write("tokenizer.json", text)),
                   {"tokenizer.json", cause});
  }
}

TEST_CASE("what it cannot follow is refused by name") {
  const auto split = [](const char* pattern) {
    return json{{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}};
  };
  const std::vector<std::tuple<const char*, json, std::string>> changes{
      {"/model/type", "WordPiece", "model WordPiece"},
      {"/model/type", "Unigram", "with their scores"},
      {"/model/vocab", json::parse(R"([["a"]])"), "no token with a score"},
      {"/model/dropout", 0.1, "dropout"},
      {"/model/end_of_word_suffix", "</w>", "end_of_word_suffix"},
      {"/model/vocab/a", -1, "no id"},
      {"/model/vocab/a", 1'000'000'000, "beyond the limit"},
      {"/model/merges/0", "a a a", "no pair"},
      {"/model/merges/0", json::array({"a"}), "no pair"},
      {"/model/merges/0", "b b", "\"bb\""},
      {"/normalizer/type", "BertNormalizer", "normalizer BertNormalizer"},
      {"/normalizer", {{"type", "Precompiled"}, {"precompiled_charsmap", "?"}}, "Base64"},
      {"/normalizer",
       {{"type", "Precompiled"}, {"precompiled_charsmap", "////"}},
       "precompiled_charsmap"},
      {"/pre_tokenizer/type", "UnicodeScripts", "pre-tokenizer UnicodeScripts"},
      {"/pre_tokenizer/add_prefix_space", "no", "malformed"},
      {"/pre_tokenizer", split("(a"), "parenthesis"},
      {"/pre_tokenizer", split("[a-z&&[^b]]"), "&&"},
      {"/post_processor/type", "BertProcessing", "post-processor BertProcessing"},
      {"/post_processor/special_tokens/<s>/ids/0", 9999, "unknown tokens"},
      {"/decoder/type", "WordPiece", "decoder WordPiece"},
      {"/added_tokens/0/content", std::string(2000, 'a'), "1024 bytes"}};
  for (const auto& [place, value, cause] : changes) {
    ToyModel toy;
    toy.description[json::json_pointer(place)] = value;
    check_mentions(toy.refusal(), {"data.tokenizer", "tokenizer.json", cause});
  }
}

TEST_CASE("a wrong value anywhere in the files is followed or refused") {
  const json wrong = json::parse(R"([null, true, -1, 300, 0.5, "", "a", [], [[]], {}, {"a": 1}])");
  const json settings = json::parse(R"({
    "tokenizer_class": "LlamaTokenizer", "legacy": true, "eos_token": {"content": "</s>"},
    "added_tokens_decoder": {"266": {"content": "<x>"}}, "extra_special_tokens": ["<y>"],
    "chat_template": [{"name": "default", "template": "{{ messages[-1].content }}"}]})");
  const CapturedLog quiet;
  std::mt19937 random(3);
  ToyModel toy(ToyModel::Family::byte_fallback);
  const json intact = json::array({toy.description, settings});
  int refused = 0;
  constexpr int trials = 200;
  for (int trial = 0; trial < trials; ++trial) {
    json files = intact;
    json* place = &files[random() % 2];
    do {
      place = &*std::next(place->begin(), static_cast<int>(random() % place->size()));
    } while (place->is_structured() && !place->empty() && random() % 4 != 0);
    *place = wrong[random() % wrong.size()];
    toy.description = files[0];
    toy.folder.write("tokenizer_config.json", files[1].dump());
    try {
      const auto tokenizer = toy.load();
      for (const int64_t id : tokenizer->encode("a ab</s>é")) {
        CHECK(id < tokenizer->vocab_size());
      }
    } catch (const Refusal&) {
      ++refused;
    }
  }
  CHECK(refused > trials / 10);
  CHECK(refused < trials);
}

}  // namespace trainer::testing
