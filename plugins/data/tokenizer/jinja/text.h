// A template's strings remember which of their bytes came from which message, so that the answers
// can be found in the result however the template trims, splits and joins them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trainer::data::tokenizing::jinja {

/// The template is malformed, exceeds a limit, or needs more of Jinja than there is here.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The template called `raise_exception`.
class Objection : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Mark {
  /// The sources of the empty marks around what a generation block has written.
  static constexpr size_t generation_begins = SIZE_MAX - 1;
  static constexpr size_t generation_ends = SIZE_MAX;

  size_t begin = 0;
  size_t end = 0;
  size_t source = 0;
};

class Text {
 public:
  Text() = default;
  explicit Text(std::string bytes, std::vector<Mark> marks = {})
      : bytes_(std::move(bytes)), marks_(std::move(marks)) {}

  std::string_view view() const { return bytes_; }
  /// In the order of their offsets. One may be empty.
  const std::vector<Mark>& marks() const { return marks_; }
  /// About a sixteenth of its memory.
  size_t weight() const { return 1 + bytes_.size() / 16 + 2 * marks_.size(); }

  Text& operator+=(const Text& other);
  /// `part` lies within `view()`.
  Text piece(std::string_view part) const;
  /// Has `rewrite` append what stands for each character, of which it gets the code and the bytes.
  Text rewritten(
      const std::function<void(char32_t, std::string_view, std::string&)>& rewrite) const;

 private:
  std::string bytes_;
  std::vector<Mark> marks_;
};

/// What Python's `strip` removes.
bool is_python_space(char32_t code);

/// As `find`, in linear time.
size_t find_in(std::string_view text, std::string_view sought);

}  // namespace trainer::data::tokenizing::jinja
