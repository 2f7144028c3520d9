#include "sentencepiece.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <format>
#include <map>
#include <unordered_set>

#include <trainer/api/error.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>

#include "base64.h"
#include "transformers_view.h"
#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

using nlohmann::json;

constexpr size_t most_model_bytes = size_t{32} << 20;
constexpr size_t most_pieces = size_t{1} << 21;
constexpr size_t longest_piece = 256;
constexpr size_t most_merge_bytes = size_t{64} << 20;

/// Of a protocol buffer.
struct Field {
  uint64_t number = 0;
  uint64_t integer = 0;
  std::string_view bytes;
};

template <class Take>
void for_each_field(std::string_view message, const Take& take) {
  for (sdk::ByteReader reader(message, "it"); !reader.rest().empty();) {
    const uint64_t tag = reader.varint();
    Field field{tag >> 3};
    switch (tag & 7) {
      case 0:
        field.integer = reader.varint();
        break;
      case 1:
        field.integer = reader.fixed<uint64_t>();
        break;
      case 2:
        field.bytes = reader.text();
        break;
      case 5:
        field.integer = reader.fixed<uint32_t>();
        break;
      default:
        sdk::damaged("it", "a field is of no known type");
    }
    take(field);
  }
}

/// The fields of a message in which none repeats.
class Fields {
 public:
  explicit Fields(std::string_view message = {}) {
    constexpr uint64_t highest_wanted = 47;
    for_each_field(message, [this](const Field& field) {
      fields_[std::min(field.number, highest_wanted + 1)] = field;
    });
  }

  /// Negative numbers are stored in two's complement.
  int32_t integer(uint64_t number, int32_t fallback) const {
    return fields_.contains(number) ? static_cast<int32_t>(fields_.at(number).integer) : fallback;
  }
  std::string text(uint64_t number, std::string_view fallback = "") const {
    return std::string(fields_.contains(number) ? fields_.at(number).bytes : fallback);
  }

 private:
  std::map<uint64_t, Field> fields_;
};

// The numbers of the fields and values in sentencepiece_model.proto.
namespace proto {
constexpr int pieces = 1, trainer_spec = 2, normalizer_spec = 3;
constexpr int piece = 1, score = 2, type = 3;
constexpr int model_type = 3, byte_fallback = 35, unk_id = 40, bos_id = 41, eos_id = 42;
constexpr int unk_piece = 45, bos_piece = 46, eos_piece = 47;
constexpr int precompiled_charsmap = 2;
constexpr int unigram = 1, bpe = 2;
constexpr int normal = 1, control = 3, user_defined = 4;
}  // namespace proto

struct SentencePiece {
  std::string text;
  float score;
  int type;
};

struct SentencePieceModel {
  std::vector<SentencePiece> pieces;
  Fields training;
  std::string character_map;
};

SentencePieceModel parse_sentencepiece(std::string_view bytes) {
  SentencePieceModel model;
  bool is_whole = false;
  try {
    for_each_field(bytes, [&](const Field& field) {
      if (field.number == proto::pieces) {
        const Fields fields(field.bytes);
        const SentencePiece& piece = model.pieces.emplace_back(SentencePiece{
            fields.text(proto::piece), std::bit_cast<float>(fields.integer(proto::score, 0)),
            fields.integer(proto::type, proto::normal)});
        if (piece.text.empty() || !std::isfinite(piece.score) ||
            sdk::find_invalid_utf8(piece.text)) {
          sdk::damaged("it", "a piece is malformed");
        }
        if (piece.text.size() > longest_piece || model.pieces.size() > most_pieces) {
          throw Refusal(
              std::format("it may have {} pieces, of {} bytes each", most_pieces, longest_piece));
        }
      } else if (field.number == proto::trainer_spec) {
        model.training = Fields(field.bytes);
      } else if (field.number == proto::normalizer_spec) {
        model.character_map = Fields(field.bytes).text(proto::precompiled_charsmap);
        is_whole = true;  // It comes last, so a file that was cut short lacks it.
      }
    });
  } catch (const Damage&) {
    is_whole = false;
  }
  if (!is_whole || model.pieces.empty()) {
    throw Refusal(
        "it is damaged, or no model of SentencePiece; get it again, or use the model's "
        "tokenizer.json, as you must for a file of tiktoken such as Llama 3's");
  }
  return model;
}

std::string in_json(std::string_view text) {
  return json(text).dump();
}

/// Any two pieces that make a third are merged, the earlier the lower that one's id.
std::string merges_of(const std::vector<SentencePiece>& pieces) {
  std::unordered_set<std::string_view> known;
  for (const SentencePiece& piece : pieces) {
    known.insert(piece.text);
  }
  std::string list;
  for (const SentencePiece& piece : pieces) {
    const std::string_view text = piece.text;
    for (size_t size = 1; size < text.size(); ++size) {
      if (known.contains(text.substr(0, size)) && known.contains(text.substr(size))) {
        list += std::format("{}[{},{}]", list.empty() ? "" : ",", in_json(text.substr(0, size)),
                            in_json(text.substr(size)));
      }
    }
    if (list.size() > most_merge_bytes) {
      throw Refusal("its pieces make too many merges");
    }
  }
  return list;
}

/// Scores have their shortest digits, as `tokenizers` writes them, since it reads others otherwise.
std::string vocabulary_of(const std::vector<SentencePiece>& pieces, bool with_scores) {
  std::string list;
  for (size_t id = 0; id < pieces.size(); ++id) {
    list += id == 0 ? "" : ",";
    list += with_scores ? std::format("[{},{}]", in_json(pieces[id].text), double{pieces[id].score})
                        : std::format("{}:{}", in_json(pieces[id].text), id);
  }
  return list;
}

/// Without a class, a token of the settings takes the place of the piece that has its id.
void rename_placeholders(const json& settings, std::vector<SentencePiece>& pieces) {
  std::unordered_set<std::string> known;
  for (const SentencePiece& piece : pieces) {
    known.insert(piece.text);
  }
  for (const auto& entry : member(settings, "added_tokens_decoder").items()) {
    const size_t id = std::strtoull(entry.key().c_str(), nullptr, 10);
    const std::string content = content_of(entry.value());
    if (id < pieces.size() && !content.empty() && known.insert(content).second) {
      pieces[id].text = content;
    }
  }
}

/// They are found in text, unless the settings have a list of special tokens instead.
json control_tokens(const json& settings, const std::vector<SentencePiece>& pieces) {
  json tokens = json::array();
  if (settings.contains("extra_special_tokens") ? !settings["extra_special_tokens"].is_object()
                                                : settings.contains("additional_special_tokens")) {
    return tokens;
  }
  for (const SentencePiece& piece : pieces) {
    if (piece.type == proto::control || piece.type == proto::user_defined) {
      tokens.push_back({{"content", piece.text},
                        {"normalized", false},
                        {"special", piece.type == proto::control}});
    }
  }
  return tokens;
}

json replacement(std::string_view from, std::string_view to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

/// What a tokenizer's class decides.
struct Recipe {
  json description;
  /// The members of `model` but for its tables.
  json model{{"type", "BPE"}, {"fuse_unk", true}, {"byte_fallback", true}};
  json default_settings;
};

Recipe recipe_without_class(const SentencePieceModel& source) {
  const Fields& training = source.training;
  const int type = training.integer(proto::model_type, proto::unigram);
  if (type != proto::unigram && type != proto::bpe) {
    throw Refusal("only SentencePiece's unigram and BPE models are supported");
  }
  Recipe recipe;
  recipe.model["unk_token"] = training.text(proto::unk_piece, "<unk>");
  if (type == proto::unigram) {
    recipe.model = {{"type", "Unigram"}, {"unk_id", training.integer(proto::unk_id, 0)}};
  }
  recipe.model["byte_fallback"] = training.integer(proto::byte_fallback, 0) != 0;
  json steps = json::array();
  if (!source.character_map.empty()) {
    steps.push_back(
        {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(source.character_map)}});
  }
  steps.push_back(replacement(" ", "▁"));
  recipe.description["normalizer"] = {{"type", "Sequence"}, {"normalizers", steps}};

  recipe.default_settings = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                             {"model_input_names", {"input_ids", "attention_mask"}},
                             {"unk_token", training.text(proto::unk_piece, "<unk>")}};
  if (training.integer(proto::bos_id, 1) >= 0) {
    recipe.default_settings["bos_token"] = training.text(proto::bos_piece, "<s>");
  }
  if (training.integer(proto::eos_id, 2) >= 0) {
    recipe.default_settings["eos_token"] = training.text(proto::eos_piece, "</s>");
  }
  return recipe;
}

Recipe recipe_of_class(const std::string& name, const json& settings) {
  Recipe recipe;
  if (name == "LlamaTokenizer") {
    recipe.description["pre_tokenizer"] = llama_pre_tokenizer(settings);
    recipe.default_settings = {{"bos_token", "<s>"}, {"eos_token", "</s>"}};
  } else if (name == "GemmaTokenizer") {
    recipe.description["normalizer"] = replacement(" ", "▁");
    recipe.model["unk_token"] = "<unk>";
    recipe.default_settings = {{"bos_token", "<bos>"},
                               {"eos_token", "<eos>"},
                               {"pad_token", "<pad>"},
                               {"mask_token", "<mask>"}};
  } else {
    throw Refusal(std::format("the class {:.60} has its own way to read it; {}", name,
                              remedy_of_older_files));
  }
  recipe.default_settings.update({{"tokenizer_class", name}, {"unk_token", "<unk>"}});
  return recipe;
}

json decoder_for(const Recipe& recipe) {
  json steps = json::array({replacement("▁", " ")});
  if (recipe.model["byte_fallback"].get<bool>()) {
    steps.push_back({{"type", "ByteFallback"}});
    steps.push_back({{"type", "Fuse"}});
  }
  if (member_or<std::string>(member(recipe.description, "pre_tokenizer"), "prepend_scheme",
                             "never") != "never") {
    steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return {{"type", "Sequence"}, {"decoders", steps}};
}

/// The text of an object, to which more members can be appended.
std::string left_open(const json& object) {
  std::string text = object.dump();
  text.back() = ',';
  return text;
}

}  // namespace

std::string convert_sentencepiece(ModelFolder& folder) {
  const std::string bytes = sdk::read_file(folder.files().front(), most_model_bytes);
  refuse_lfs_pointer(bytes, folder.files().front());
  SentencePieceModel source = parse_sentencepiece(bytes);
  json settings = folder.settings(settings_file);
  const std::string name = class_that_loads(folder);
  const bool has_class =
      !name.empty() && name != "PreTrainedTokenizer" && name != "TokenizersBackend";
  Recipe recipe = has_class ? recipe_of_class(name, settings) : recipe_without_class(source);
  recipe.description["version"] = "1.0";
  recipe.description["added_tokens"] = control_tokens(settings, source.pieces);
  recipe.description["decoder"] = decoder_for(recipe);

  const bool is_unigram = recipe.model["type"] == "Unigram";
  const std::string merges = is_unigram ? "" : merges_of(source.pieces);
  if (!has_class) {
    rename_placeholders(settings, source.pieces);
  }
  const std::string vocabulary = vocabulary_of(source.pieces, is_unigram);

  const json stated_tokens = folder.special_tokens();
  for (const auto& entry : recipe.default_settings.items()) {
    if (!settings.contains(entry.key()) && !stated_tokens.contains(entry.key())) {
      settings[entry.key()] = entry.value();
    }
  }
  folder.replace_settings(std::move(settings));
  return left_open(recipe.description) + R"("model":)" + left_open(recipe.model) +
         (is_unigram ? std::format(R"("vocab":[{}])", vocabulary)
                     : std::format(R"("vocab":{{{}}},"merges":[{}])", vocabulary, merges)) +
         "}}";
}

}  // namespace trainer::data::tokenizing
