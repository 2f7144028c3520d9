// Optional abilities of a checkpointer whose format other programs publish or train models in.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer {

/// Knows models by name, and where this machine keeps its copies. Only `fetch` uses the network.
class ModelHub {
 public:
  static constexpr std::string_view id = "model-hub/1";

  /// Nothing if there is no copy, or if `name` is not of the hub's form.
  virtual std::optional<std::filesystem::path> find(std::string_view name) const = 0;
  /// Whether `find` may once have given `folder`, which need not exist any more.
  virtual bool once_found(std::string_view name, const std::filesystem::path& folder) const = 0;
  /// A sentence on how to get a copy; empty if `name` is not of the hub's form.
  virtual std::string how_to_fetch(std::string_view name) const = 0;

  /// How much of a model a command needs. Each includes those before it.
  enum class Need { tokenizer, config, weights };
  /// Like `find`, but downloads what is needed and missing, unless `name` is more likely a mistyped
  /// path below `base`. `name` may also be a folder that it once gave. Throws a Refusal with the
  /// remedy.
  virtual std::optional<std::filesystem::path> fetch(std::string_view name, Need /*need*/,
                                                     const std::filesystem::path& /*base*/) const {
    return find(name);
  }
  /// For a folder that lacks its weights: the arrays that its configuration implies, none of which
  /// can be read. Null for any other.
  virtual std::unique_ptr<CheckpointReader> open_config(
      const std::filesystem::path& /*folder*/) const {
    return nullptr;
  }

 protected:
  ~ModelHub() = default;
};

/// A format that holds a model and its tokenizer but no other state, so no run can save in it.
///
/// The source of its `convert` always has our names. Its facts hold the options of `[model]`, of
/// the transforms and of the tokenizer, `data.sequence_length`, and as `run.init_from` the
/// checkpoint that the model first came from, through any runs in between, which may be gone.
class ModelExporter {
 public:
  static constexpr std::string_view id = "model-exporter/1";

  // Further keys of those options, if there is a tokenizer: the ids before a document, and their
  // text; the ids that end a document or an answer, and the text of the first of these.
  static constexpr const char* opening_tokens = "tokenizer.opening_tokens";
  static constexpr const char* opening_text = "tokenizer.opening_text";
  static constexpr const char* end_tokens = "tokenizer.end_tokens";
  static constexpr const char* end_text = "tokenizer.end_text";
  /// Likewise, the number of the tokenizer's ids.
  static constexpr const char* tokenizer_size = "tokenizer.size";
  /// The members of `TokenizerFiles::Contents`.
  static constexpr const char* tokenizer_definition = "tokenizer.definition";
  static constexpr const char* chat_template = "tokenizer.chat_template";
  static constexpr const char* template_begin = "tokenizer.template_begin";
  static constexpr const char* template_end = "tokenizer.template_end";

  /// The layout that it writes unless another is named.
  virtual std::string layout() const = 0;
  /// What `--dtype` takes for it beside the types of floats, in lower case.
  virtual std::vector<std::string> quantized_types() const { return {}; }

 protected:
  ~ModelExporter() = default;
};

/// Says which transforms the checkpointer's foreign layouts can hold beside plain weights.
class TransformKeeper {
 public:
  static constexpr std::string_view id = "transform-keeper/1";

  enum class Kept {
    nothing,
    /// Low-rank adapters, without the base model's weights.
    adapters_alone,
    /// It warns by itself of any transform that it must leave out. When adapters are merged, the
    /// host leaves all transforms out, and warns.
    what_it_can,
  };

  /// `layout` is in lower case, and may be empty or one that the format does not have.
  virtual Kept kept_in(std::string_view layout) const = 0;
  /// The layout that keeps `adapters_alone`; empty if there is none.
  virtual std::string adapter_layout() const { return ""; }

 protected:
  ~TransformKeeper() = default;
};

}  // namespace trainer
