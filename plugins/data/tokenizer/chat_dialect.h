// Templates differ in the form in which they take the same message. Given another form, they fail,
// drop it or print it as Python would. So each template is tried on samples of each form.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace trainer::data::tokenizing {

constexpr std::array<std::string_view, 3> reasoning_keys{"reasoning_content", "reasoning",
                                                         "thinking"};

class Dialect {
 public:
  using Json = nlohmann::ordered_json;
  /// Gives the text of some messages, or nothing if the template fails.
  using Render = std::function<std::optional<std::string>(const Json& messages)>;

  /// With `needs_parts` the template takes no string as a content, like those for images.
  explicit Dialect(bool needs_parts = false) : needs_parts_(needs_parts) {}

  void learn(const Render& render);

  /// Changes a message of a Conversation only where the template needs another form.
  void adapt(Json& message) const;

  /// Whether the template shows what the last answer has under this one of the `reasoning_keys`.
  bool shows_reasoning(std::string_view key) const { return shown_reasoning_.contains(key); }

 private:
  enum class Arguments { either, object, text };

  Json sample(const char* role, const char* content) const;
  Json sample_call(const Json& arguments) const;
  void learn_calls(const Render& render);
  void learn_contents(const Render& render);
  void adapt_content(Json& message) const;
  void adapt_calls(Json& message) const;

  bool needs_parts_;
  std::set<std::string, std::less<>> roles_with_parts_;
  bool takes_objects_as_results_ = false;
  Arguments arguments_ = Arguments::either;
  /// It shows the calls of a message only if its content is none.
  bool calls_need_none_ = false;
  std::set<std::string_view> shown_reasoning_;
};

}  // namespace trainer::data::tokenizing
