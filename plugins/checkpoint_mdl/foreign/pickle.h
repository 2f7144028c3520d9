// Python's pickles as inert trees. A name stays a name, and a call stays a record of that call.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/value.h>

namespace trainer::mdl::foreign {

/// Objects may contain themselves, and one may appear any number of times.
struct Pickled {
  enum class Type {
    scalar,      ///< `value`; empty for None.
    opaque,      ///< Bytes, or an integer of more than 64 bits.
    tuple,       ///< `items`
    list,        ///< `items`; a set too.
    dict,        ///< `items`, keys and values in turn.
    global,      ///< `value` is its module and name, joined by a dot.
    call,        ///< Of `callee` with `arguments`; `items` and `state` were set on the result.
    persistent,  ///< The id in `arguments`, which only the pickle's writer understands.
  };

  Type type = Type::scalar;
  Value value;
  std::vector<const Pickled*> items;
  const Pickled* callee = nullptr;
  const Pickled* arguments = nullptr;
  const Pickled* state = nullptr;

  /// The name of a global, or of the global that is called; otherwise empty.
  std::string_view name() const;
  /// Null if the call has no such argument.
  const Pickled* argument(size_t index) const;
  const Pickled* item_named(std::string_view key) const;
  /// Describes it for a message: "a call of os.system".
  std::string describe() const;
};

class Pickle {
 public:
  /// Throws Damage, or a Refusal for an opcode that no checkpoint has.
  Pickle(std::string_view bytes, std::string_view where);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

}  // namespace trainer::mdl::foreign
