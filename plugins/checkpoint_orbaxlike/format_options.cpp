#include "format_options.h"

namespace trainer::orbax {

void FormatOptions::declare(Options& options) {
  const auto declare = [&](const char* name, OptionType type, const char* help) -> Option& {
    return options.declare(name, type, help).on_resume(OnResume::harmless);
  };
  using enum OptionType;
  declare("use_ocdbt", boolean, "Write a few large files; false writes one for each chunk")
      .by_default(true);
  declare("use_zarr3", boolean, "Write Zarr 3 arrays; false writes Zarr 2").by_default(true);
  declare("compression", choice,
          "The compression of the chunks; zstd is slow, and saves little on trained weights")
      .words({"none", "zstd"})
      .by_default("none");
  sdk::ReadLimits::declare_options(options);
  declare(
      "maxtext.rotary", choice,
      "For MaxText's layout: which channels RoPE rotates together; pairs for Llama 3.1 and later")
      .words({"halves", "pairs"})
      .by_default_from("pairs with the rotary scaling llama3, and otherwise halves in an export")
      .also_for(OptionUse::translating);
  declare("maxtext.scaled_logits", boolean,
          "For MaxText's layout: the value of its normalize_embedding_logits")
      .by_default_from("true")
      .also_for(OptionUse::translating);
  declare("maxtext.check_scaling", boolean,
          "Refuse to export llama3 RoPE scaling whose parameters differ from MaxText's fixed ones")
      .by_default(true);
}

FormatOptions FormatOptions::from(const Options& options) {
  MaxTextConventions maxtext{.checks_scaling = options.boolean("maxtext.check_scaling")};
  if (options.has("maxtext.rotary")) {
    maxtext.rotates_pairs = options.is("maxtext.rotary", "pairs");
  }
  if (options.has("maxtext.scaled_logits")) {
    maxtext.scales_logits = options.boolean("maxtext.scaled_logits");
  }
  return {.variant = {.use_ocdbt = options.boolean("use_ocdbt"),
                      .use_zarr3 = options.boolean("use_zarr3"),
                      .compressed = options.is("compression", "zstd")},
          .reading = sdk::ReadLimits::from(options),
          .maxtext = maxtext};
}

}  // namespace trainer::orbax
