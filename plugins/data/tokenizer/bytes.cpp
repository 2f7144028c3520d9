#include "definition.h"

namespace trainer::data::tokenizing {
namespace {

class ByteEncoding final : public Encoding {
 public:
  void append(std::string_view text, Place /*place*/, std::vector<TokenId>& tokens) const override {
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
    tokens.insert(tokens.end(), bytes, bytes + text.size());
  }
  size_t last_cut(std::string_view text) const override { return text.size(); }

  size_t size() const override { return 256; }
  std::string text_of(TokenId id) const override {
    return id < size() ? std::string{static_cast<char>(id)} : "";
  }
  std::optional<TokenId> find(std::string_view text) const override {
    return text.size() == 1 ? std::optional<TokenId>(static_cast<unsigned char>(text[0]))
                            : std::nullopt;
  }
  bool is_marker(TokenId id) const override { return id == 0; }
};

}  // namespace

Definition define_bytes() {
  const auto encoding = std::make_shared<ByteEncoding>();
  return {.for_text = encoding, .for_chats = encoding, .text_identity = "bytes", .closing = 0};
}

}  // namespace trainer::data::tokenizing
