#include "sparsity.h"

#include <algorithm>
#include <format>

#include <ATen/TensorOperators.h>

#include <trainer/api/error.h>
#include <trainer/api/random.h>
#include <trainer/sdk/checkpoint/adapters.h>

namespace trainer::transforms {
namespace {

constexpr const char* scheduled = "on a schedule";

std::string common_beginning(const std::vector<std::string>& names) {
  const auto [first, last] = std::ranges::minmax(names);
  return {first.begin(), std::ranges::mismatch(first, last).in1};
}

at::Tensor whole_sizes(const Parameter& parameter, const at::Tensor& slice) {
  return parameter.whole(slice.to(at::kFloat).abs());
}

}  // namespace

void Sparsity::declare_options(Options& options) {
  options
      .declare("algorithm", OptionType::choice,
               "static prunes once, and gmp gradually by magnitude; set regrows weights at random, "
               "and rigl by gradient")
      .words({"static", "gmp", "set", "rigl"})
      .by_default("static")
      .on_resume(OnResume::fixed);
  options.declare("init_method", OptionType::choice, "How the initial masks are chosen")
      .words({"random", "topk", "from_zeros", "checkerboard"})
      .by_default_from("topk for the weights of run.init_from, and random for new ones")
      .on_resume(OnResume::fixed);
  Filter::declare(options).by_default_from("the matrices of attention and of the MLPs");
  Contest::declare_options(options);
  options
      .declare("add_summaries", OptionType::boolean,
               "Log the target and the actual sparsity in every step")
      .by_default(false)
      .on_resume(OnResume::harmless);
  UpdateSchedule::declare_options(options);
  ValueSchedule::declare_options(options, "sparsity", "The fraction of each weight to prune");
  ValueSchedule::declare_options(
      options, "drop_fraction",
      "For set and rigl: the fraction of the kept weights to replace (0.3 by default)");
}

Sparsity::Sparsity(Options& options)
    : Filtered(options), options_(&options), contest_(options), mask_updates_(options) {
  if (ValueSchedule::given_in(options, "sparsity")) {
    sparsity_.emplace(options, "sparsity");
  }
  if (is("set") || is("rigl")) {
    if (!ValueSchedule::given_in(options, "drop_fraction")) {
      options.resolve("drop_fraction", 0.3);
    }
    drop_fraction_.emplace(options, "drop_fraction");
  }
  check_options();
}

void Sparsity::check_options() const {
  const Options& options = *options_;
  const auto refuse_idle = [&](const std::optional<std::string>& key, bool is_idle) {
    if (key && is_idle && options.has(*key)) {
      options.refuse(
          *key,
          std::format("it has no effect on the algorithm {}; leave it out, or set `algorithm`",
                      options.string("algorithm")));
    }
  };
  refuse_idle(UpdateSchedule::given_in(options), is("static"));
  refuse_idle(ValueSchedule::given_in(options, "drop_fraction"), !drop_fraction_);
  refuse_idle("balance_out_groups", !is("rigl"));
  refuse_idle("balance_in_groups", !is("rigl"));

  const std::string given = ValueSchedule::given_in(options, "sparsity").value_or("");
  if (contest_.has_pattern()) {
    if (sparsity_) {
      options.refuse(given, "`pattern` sets the sparsity; leave out one of the two");
    }
    if (options.is("init_method", "from_zeros") || options.is("init_method", "checkerboard")) {
      options.refuse("init_method", "it would not keep to the pattern; use random or topk");
    }
  } else if (!sparsity_) {
    throw Refusal(options.section() +
                  " needs `sparsity`, such as 0.5, or `pattern`, such as \"2:4\"");
  } else if (is("static") && (!sparsity_->is_constant() || target() >= 1)) {
    options.refuse(given,
                   "static sparsity takes one number below 1; for a schedule, set `algorithm`");
  } else if (is("gmp") && sparsity_->is_constant()) {
    options.refuse(
        given,
        "gmp needs a schedule; for one level, use the algorithm static with init_method topk");
  }
}

void* Sparsity::query(std::string_view asked) noexcept {
  if (asked == Summarizing::id) {
    return static_cast<Summarizing*>(this);
  }
  if (asked == Stateful::id) {
    return static_cast<Stateful*>(this);
  }
  return asked == Replayable::id && is("static") ? static_cast<Replayable*>(this) : nullptr;
}

void Sparsity::declare(const TransformSetup& setup) {
  options_->resolve("init_method", setup.begins_with_loaded_weights ? "topk" : "random");
  if (!mask_updates_.includes(0) && !options_->is("init_method", "random")) {
    options_->warn_of_no_effect("init_method", "on a run that starts dense, as `update` says");
  }
  std::vector<Parameter*> candidates = setup.graph->parameters();
  // One factor of an adapter begins as zeros, so it has no magnitudes to prune by.
  std::erase_if(candidates, [&](const Parameter* parameter) {
    return !options_->has("filter") && sdk::is_adapter(parameter->name());
  });
  parameters_ = choose(setup.namesakes, candidates);
  for (const Parameter* parameter : parameters_) {
    contest_.check(*parameter);
  }
  masks_ = declare_masks(parameters_, "mask", *setup.state);
  const bool is_sole = setup.namesakes.size() == 1;
  title_ = is("static") && is_sole ? "*" : common_beginning(names_of(parameters_)) + '*';
  for (bool is_earlier = true; const Transform* entry : setup.namesakes) {
    const auto* other = static_cast<const Sparsity*>(entry);
    summarises_ = summarises_ || other->options_->boolean("add_summaries");
    is_earlier = is_earlier && other != this;
    title_ += is_earlier && other->title_ == title_ ? "*" : "";
  }
}

std::string Sparsity::level() const {
  if (!sparsity_) {
    return options_->string("pattern");
  }
  return sparsity_->is_constant() ? std::format("{:.6g}%", 100 * target()) : scheduled;
}

std::string Sparsity::summary() const {
  return std::format("{}, {}, of {}", options_->string("algorithm"), level(),
                     list_briefly(names_of(parameters_)));
}

float Sparsity::target() const {
  return sparsity_ ? sparsity_->at(updates_, mask_updates_.count_before(updates_))
                   : contest_.sparsity_of_pattern();
}

at::Tensor Sparsity::noise_for(const Parameter& parameter, const at::Tensor& like,
                               uint64_t seed) const {
  const uint64_t key = random::derive(random::derive(seed, "sparsity"), parameter.name());
  return noise_like(like, random::derive(key, updates_));
}

at::Tensor Sparsity::first_mask(const Parameter& parameter, uint64_t seed) const {
  const at::Tensor sizes = whole_sizes(parameter, parameter.master());
  if (!mask_updates_.includes(0)) {
    return sizes.new_ones(sizes.sizes(), at::kBool);
  }
  const bool goes_by_values = options_->is("init_method", "from_zeros") ||
                              (options_->is("init_method", "topk") && target() > 0);
  if (goes_by_values && !sizes.any().item<bool>()) {
    options_->refuse("init_method",
                     std::format("{} is all zeros, so there is nothing to choose by; leave it "
                                 "out of the filter, or use random",
                                 parameter.name()));
  }
  if (options_->is("init_method", "from_zeros")) {
    if (target() > 0 && sizes.all().item<bool>()) {
      options_->warn_of_no_effect("init_method", "on weights without zeros; topk would prune them");
    }
    return sizes.ne(0);
  }
  if (options_->is("init_method", "checkerboard")) {
    return checkerboard_like(sizes, target());
  }
  return contest_.winners(
      options_->is("init_method", "topk") ? sizes : noise_for(parameter, sizes, seed),
      contest_.places(target(), sizes));
}

at::Tensor Sparsity::next_mask(const Masked& masked, uint64_t seed) const {
  const Parameter& parameter = *masked.parameter;
  const at::Tensor sizes = whole_sizes(parameter, parameter.master());
  const int64_t places = contest_.places(target(), sizes);
  if (!drop_fraction_) {
    return contest_.winners(sizes, places);
  }
  const int64_t kept =
      parameter.whole(*masked.mask).sum().item<int64_t>() / contest_.set_count(sizes);
  // The first masks drop nothing, so they take no turn of a list.
  const int64_t turn = mask_updates_.count_before(updates_) - mask_updates_.count_before(1);
  int64_t stay = kept_of(drop_fraction_->at(updates_, turn), kept);
  // A run that starts dense would otherwise break the pattern for some updates.
  stay = contest_.has_pattern() ? std::min(stay, places) : stay;
  const at::Tensor staying = contest_.winners(sizes, stay);
  const at::Tensor merits =
      is("set") ? noise_for(parameter, sizes, seed)
                : whole_sizes(parameter, dense_gradients_.at(&parameter)).nan_to_num();
  return staying | contest_.winners(merits.masked_fill(staying, -1), places - stay);
}

void Sparsity::start(const TransformStep& step, bool restored) {
  if (!is("static") && std::ranges::none_of(parameters_, &Parameter::trainable)) {
    options_->refuse("algorithm",
                     "all its weights are frozen, and would keep their first masks; use static");
  }
  const std::vector<Masked> here = those_here(masks_);
  trained_ = those_trained(here);
  if (!restored) {
    updates_ = 0;
    for (const auto& [parameter, mask] : here) {
      mask->copy_(parameter->slice_of(first_mask(*parameter, step.seed)));
    }
  }
  mask_weights(here, step);
  count_pruned();
}

void Sparsity::transform_gradients(const TransformStep& step) {
  if (is("rigl") && mask_updates_.includes(updates_ + 1)) {
    for (const Masked& one : trained_) {
      dense_gradients_[one.parameter] = one.parameter->gradient().clone();
    }
  }
  mask_gradients(trained_, step);
}

void Sparsity::transform_weights(const TransformStep& step) {
  mask_weights(trained_, step);
  if (is("static") || !mask_updates_.includes(++updates_)) {
    return;
  }
  for (const Masked& one : trained_) {
    one.mask->copy_(one.parameter->slice_of(next_mask(one, step.seed)));
  }
  dense_gradients_.clear();
  mask_weights(trained_, step);
  count_pruned();
}

StateScalars Sparsity::save_state() const {
  return {{{"updates"}, updates_}, {{"level"}, level()}};
}

void Sparsity::restore_state(const StateScalars& scalars) {
  const auto found = scalars.find({"updates"});
  if (found == scalars.end() || !found->second.holds<int64_t>() || found->second.integer() < 0 ||
      found->second.integer() > INT64_MAX / 2) {
    throw Damage("the checkpoint has no valid count of updates for " + options_->section());
  }
  updates_ = found->second.integer();
  const auto stored = scalars.find({"level"});
  if (is("static") && stored != scalars.end() && stored->second != Value(level()) &&
      stored->second != Value(scheduled)) {
    throw Refusal(
        std::format("{} is static, and the checkpoint's masks were made for {}, not for {}. To "
                    "prune anew, begin "
                    "another run with run.init_from, and without the state `transforms`",
                    options_->section(), stored->second.to_toml(), level()));
  }
}

void Sparsity::count_pruned() {
  for (const auto& [parameter, mask] : summarises_ ? those_here(masks_) : std::vector<Masked>()) {
    pruned_[parameter] = mask->numel() - mask->sum().item<int64_t>();
  }
}

void Sparsity::summarize(const Report& report) const {
  if (!summarises_) {
    return;
  }
  report(std::format("sparsity/{}/target", title_), target(), 1);
  for (const Parameter* parameter : parameters_) {
    const bool is_here = parameter->is_here();
    report(std::format("sparsity/{}/actual", is("static") ? title_ : parameter->name()),
           is_here ? static_cast<double>(pruned_.at(parameter)) : 0,
           is_here ? static_cast<double>(element_count(parameter->slice().extent)) : 0);
  }
}

}  // namespace trainer::transforms
