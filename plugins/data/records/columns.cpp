#include "records/columns.h"

#include <algorithm>
#include <array>
#include <utility>

namespace trainer::data {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 10> column_roles{{
    {"text", "The column that holds a text"},
    {"prompt", "The column that holds a prompt, as text or as messages"},
    {"completion", "The column that holds a prompt's completion"},
    {"messages", "The column that holds a chat"},
    {"system", "The column that holds the system message"},
    {"tools", "The column that holds the tools that a chat may call"},
    {"chosen", "The column that holds the chosen answer of preference data"},
    {"rejected", "The column that holds the rejected answer of preference data"},
    {"label",
     "The column that says whether to train on an example or, for kto, whether it is desirable"},
    {"answer", "The column that holds the right answer to a prompt, for a reward"},
}};

}  // namespace

// The data's fingerprint guards a resume against any change of these that matters.
void Columns::declare_options(Options& options) {
  for (const auto& [role, help] : column_roles) {
    options.declare(std::string("columns.") + role, OptionType::string, help)
        .by_default_from(std::string("the column ") + role)
        .on_resume(OnResume::harmless)
        .also_for(OptionUse::tokenizing);
  }
}

Columns::Columns(const Options& options) {
  for (const auto& [role, help] : column_roles) {
    if (const std::string name = std::string("columns.") + role; options.has(name)) {
      stated_[role] = options.string(name);
    }
  }
  const bool has_pair = is_stated("prompt") || is_stated("completion");
  if (is_stated("text") ? has_pair || is_stated("messages") : has_pair && is_stated("messages")) {
    options.refuse(is_stated("text") ? "columns.text" : "columns.messages",
                   "a record is a text, a chat, or a prompt with its completion; state the columns "
                   "of only one of those");
  }
}

bool Columns::names(std::string_view key) const {
  return std::ranges::any_of(stated_, [key](const auto& entry) { return entry.second == key; });
}

std::string_view Columns::key_of(std::string_view role) const {
  if (const auto found = stated_.find(role); found != stated_.end()) {
    return found->second;
  }
  constexpr std::string_view never_in_utf8 = "\xFF";
  return names(role) ? never_in_utf8 : role;
}

}  // namespace trainer::data
