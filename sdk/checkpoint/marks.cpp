#include <trainer/sdk/checkpoint/marks.h>

#include <trainer/sdk/checkpoint/layout_options.h>

namespace trainer::sdk {
namespace {

const StatePath interim_mark{"run", "checkpointer", "is_interim"};
const StatePath stand_in_mark{"run", "checkpointer", "stands_in_after"};

std::optional<int64_t> integer_at(const StateScalars& scalars, const StatePath& path) {
  const Value value = value_at(scalars, path);
  return value.holds<int64_t>() ? std::optional(value.integer()) : std::nullopt;
}

}  // namespace

int64_t first_step_in(const StateScalars& scalars) {
  return integer_at(scalars, {"run", "first_step"}).value_or(0);
}

void put_marks(StateScalars& scalars, const Retention::Checkpoint& checkpoint) {
  if (checkpoint.is_interim) {
    scalars[interim_mark] = true;
  }
  if (checkpoint.stands_in_after) {
    scalars[stand_in_mark] = *checkpoint.stands_in_after;
  }
}

void read_marks(const StateScalars& scalars, Retention::Checkpoint& checkpoint) {
  checkpoint.is_interim = scalars.contains(interim_mark);
  checkpoint.stands_in_after = integer_at(scalars, stand_in_mark);
  checkpoint.is_initial = checkpoint.stands_for(first_step_in(scalars));
}

}  // namespace trainer::sdk
