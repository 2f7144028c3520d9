// Declares options under the names of the default components, so that the core's tests need
// neither the product's plugins nor LibTorch.
#include <memory>

#include <trainer/api/plugin.h>

namespace trainer {
namespace {

using enum OptionType;

void declare_nothing(Options& /*options*/) {}

void declare_model(Options& options) {
  options.declare("width", integer, "").by_default(128).at_least(1).on_resume(OnResume::fixed);
  options.declare("rope_scaling.factor", real, "").above(0);
  options.declare("note", string, "");
}

void declare_data(Options& options) {
  options.declare("train", path, "").list().words({"synthetic"});
  options.declare("shuffle", boolean, "").by_default(true).on_resume(OnResume::guarded);
}

void declare_adamw(Options& options) {
  options.declare("lr", real, "").by_default(1e-3).at_least(0);
  options.declare("betas", real, "").list(2).by_default(Value::List{0.9, 0.95}).below(1);
  options.declare("weight_decay_on", choice, "").words({"matrices", "all"}).by_default("matrices");
}

void declare_own_clipping(Options& options) {
  options.declare("clip_norm", string, "");
}

void declare_scheduler(Options& options) {
  options.declare("warmup_steps", integer, "");
}

void declare_checkpointer(Options& options) {
  options.declare("keep", integer, "").words({"all"}).by_default(3).at_least(1);
}

void declare_lora(Options& options) {
  options.declare("rank", integer, "").by_default(8).on_resume(OnResume::fixed);
}

std::unique_ptr<Component> create(Options& /*options*/) {
  return std::make_unique<Component>();
}

}  // namespace
}  // namespace trainer

TRAINER_PLUGIN(registry) {
  using namespace trainer;
  registry.add_component(Kind::backend, "cpu", "A stand-in", declare_nothing, create);
  registry.add_component(Kind::model, "decoder", "", declare_model, create);
  registry.add_component(Kind::data, "files", "", declare_data, create);
  registry.add_component(Kind::optimizer, "adamw", "", declare_adamw, create);
  registry.add_component(Kind::optimizer, "clipper", "", declare_own_clipping, create);
  registry.add_component(Kind::scheduler, "cosine", "", declare_scheduler, create);
  registry.add_component(Kind::checkpointer, "orbax", "", declare_checkpointer, create);
  registry.add_component(Kind::objective, "next_token", "", declare_nothing, create);
  registry.add_component(Kind::transform, "lora", "", declare_lora, create);
}
