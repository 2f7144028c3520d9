#include "compression.h"

#include <array>
#include <format>
#include <ranges>

#include <trainer/api/error.h>
#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::transforms {
namespace {

struct Format {
  std::string_view name;
  int mantissa_bits;
  int least_exponent;
  int most_exponent;
  double largest;
};

constexpr std::array<Format, 3> formats{
    {{"mx8-e4m3", 3, -6, 8, 448}, {"mx8-e3m4", 4, -2, 4, 30}, {"mx10-e2m7", 7, 0, 2, 7.96875}}};

/// Whether a rounding block spans two workers. All shards must make this call together.
bool straddles_workers(const Parameter& parameter) {
  if (parameter.shards().size() == 1) {
    return false;
  }
  const at::Tensor offsets = parameter.master().new_full(
      {1}, parameter.slice().start.back() % sdk::Microscale::block, at::kInt);
  parameter.shards().sum(offsets);
  return offsets.item<int>() > 0;
}

}  // namespace

void Compression::declare_options(Options& options) {
  std::vector<std::string> names(formats.size());
  std::ranges::transform(formats, names.begin(), &Format::name);
  options
      .declare("format", OptionType::choice,
               "The format of each element; blocks of 32 share a scale")
      .words(std::move(names));
  Filter::declare(options).on_resume(OnResume::applies);
}

Compression::Compression(Options& options) : Filtered(options) {
  for (const char* key : {"format", "filter"}) {
    if (!options.has(key)) {
      throw Refusal(std::format("{}.{} is missing; set it to {}", options.section(), key,
                                options.find(key)->describe_values()));
    }
  }
  format_ = options.string("format");
}

void Compression::declare(const TransformSetup& setup) {
  const Format& format = *std::ranges::find(formats, format_, &Format::name);
  parameters_ = choose(setup.namesakes | std::views::reverse, setup.graph->parameters());
  for (Parameter* parameter : parameters_) {
    parameter->round_with([this, parameter, &format](const at::Tensor& slice, const OpTable& ops) {
      const auto round = [&](const at::Tensor& values) {
        return ops.run(sdk::Microscale{values, format.mantissa_bits, format.least_exponent,
                                       format.most_exponent, format.largest});
      };
      return straddling_.contains(parameter) ? parameter->slice_of(round(parameter->whole(slice)))
                                             : round(slice);
    });
  }
}

void Compression::start(const TransformStep& /*step*/, bool /*restored*/) {
  for (const Parameter* parameter : parameters_) {
    if (parameter->is_here() && straddles_workers(*parameter)) {
      straddling_.insert(parameter);
    }
  }
}

std::string Compression::summary() const {
  return std::format("{} for {}", format_, list_briefly(names_of(parameters_)));
}

}  // namespace trainer::transforms
