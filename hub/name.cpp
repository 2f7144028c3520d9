#include <algorithm>
#include <cctype>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/hub/name.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>

namespace trainer::hub {
namespace {

bool is_word(std::string_view text) {
  constexpr size_t longest = 128;
  return !text.empty() && text.size() <= longest && text.front() != '.' &&
         std::ranges::all_of(text, [](unsigned char one) {
           return std::isalnum(one) != 0 || one == '-' || one == '_' || one == '.';
         });
}

bool are_words(std::string_view text) {
  return !text.empty() && std::ranges::all_of(sdk::split(text, '/'), is_word);
}

}  // namespace

std::optional<Name> Name::parse(RepositoryType type, std::string_view text) {
  const size_t at = text.find('@');
  Name name{type, std::string(text.substr(0, at)),
            std::string(at == std::string::npos ? "main" : text.substr(at + 1))};
  const bool is_valid =
      are_words(name.id) && std::ranges::count(name.id, '/') < 2 && are_words(name.revision);
  return is_valid ? std::optional(std::move(name)) : std::nullopt;
}

std::string Name::folder() const {
  return (type == RepositoryType::model ? "models--" : "datasets--") +
         sdk::join(sdk::split(id, '/'), "--");
}

std::string Name::describe() const {
  return std::format("the {} {}{}", type == RepositoryType::model ? "model" : "data set", id,
                     revision == "main" ? "" : '@' + revision);
}

std::string Name::download_command() const {
  return std::format("hf download {}{}{}", id,
                     type == RepositoryType::model ? "" : " --repo-type dataset",
                     revision == "main" ? "" : " --revision " + revision);
}

void Name::refuse(std::string_view cause) const {
  throw Refusal(std::format("{} cannot be downloaded: {}", describe(), cause));
}

bool is_hexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_etag(std::string_view text) {
  // Without a dot, it cannot be the name of another blob's unfinished copy.
  return is_word(text) && text.find('.') == std::string::npos;
}

bool stays_inside(std::string_view path) {
  return !path.empty() && path.find('\0') == std::string::npos && !sdk::find_invalid_utf8(path) &&
         std::ranges::none_of(sdk::split(path, '/'), [](const std::string& part) {
           return part.empty() || part == "." || part == "..";
         });
}

}  // namespace trainer::hub
