#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/io/faulty_disk.h>

#include "../../../plugins/checkpoint_hf/exported_model.h"
#include "samples.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// The sample under our names, with these options in place of its own.
fs::path export_to(const fs::path& destination, SampleModel& model,
                   const OptionValues& changes = {}, std::string_view toml = "",
                   std::optional<DType> dtype = {}) {
  CheckpointReader& ours = model.ours();
  sdk::Rearranged source(ours);
  for (const StoredArray& array : ours.arrays()) {
    source.add_copy(array, array.path, array.dtype);
  }
  for (const auto& [key, value] : changes) {
    source.facts().options[key] = value;
  }
  const CapturedLog quiet;
  return Loaded<Checkpointer>("hf", toml)
      ->convert(
          {.source = &source, .destination = destination, .layout = "huggingface", .dtype = dtype});
}

TEST_CASE("a model comes back bit for bit, whatever the size of its shards") {
  const std::string scaled = R"("rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3",
      "factor": 8, "low_freq_factor": 2, "high_freq_factor": 5})";
  for (const auto& [config, tensors] : {std::pair(gpt2_config(), gpt2_tensors()),
                                        std::pair(llama_config(scaled), llama_tensors())}) {
    SampleModel model(config, tensors);
    std::vector<size_t> files;
    for (const std::string bytes : {"1e6", "600", "1"}) {
      const fs::path folder =
          export_to(model.scratch.path() / bytes, model, {},
                    std::format("shard_megabytes = {}", std::stod(bytes) / 1e6));
      const auto copy = model.hf->open(folder);
      CHECK(copy->arrays().size() == tensors.size());
      for (const auto& [name, tensor] : tensors) {
        CHECK(read_array(*copy, {name}) == tensor.bytes());
      }
      CHECK(copy->translated({})->facts().options == model.ours().facts().options);
      files.push_back(files_under(folder).size());
    }
    CHECK(files[0] == 3);
    CHECK(files[1] > 5);
    CHECK(files[1] < files[2]);
    CHECK(files[2] == tensors.size() + 3);
  }
}

TEST_CASE("a run that recorded only the window gets its origin's layers back") {
  const ScratchFolder origin;
  const std::string config = R"({"model_type": "qwen2", "num_hidden_layers": 3,
      "use_sliding_window": true, "sliding_window": 7, "max_window_layers": 2})";
  sdk::write_file(origin.path() / "config.json", config);
  OptionValues options = hf::read_config(hf::Json::parse(config), "the test");
  REQUIRE(options.erase("model.layer_types") == 1);
  options["run.init_from"] = origin.path().string();
  const hf::ExportedModel model(options, hf::ExportedModel::Names::stored, {});
  CHECK(model.written.config.at("layer_types").dump() ==
        R"(["full_attention","full_attention","sliding_attention"])");
}

TEST_CASE("what no family can express is refused by name, and nothing is written") {
  SampleModel gpt2(gpt2_config(), gpt2_tensors());
  SampleModel llama(llama_config(), llama_tensors());
  const auto check_refused = [](SampleModel& model, const OptionValues& changes, const char* name) {
    check_mentions(refusal_of([&] { export_to(model.scratch.path() / "a/b", model, changes); }),
                   {name});
    CHECK(names_in(model.scratch.path()) == "model");
  };
  check_refused(gpt2, {{"model.kv_heads", 1}}, "model.kv_heads");
  check_refused(gpt2, {{"model.head_dim", 4}}, "model.head_dim");
  check_refused(gpt2, {{"model.sliding_window", 4}}, "model.sliding_window");
  check_refused(llama, {{"model.bias", true}, {"model.qk_norm", true}}, "model.qk_norm");
  check_refused(llama, {{"model.logit_softcap", 4}}, "model.logit_softcap");
  check_refused(llama, {{"model.attention_sinks", true}}, "model.attention_sinks");
  check_refused(llama, {{"model.name", "other"}}, "model.name");
  check_refused(llama, {{"model.towers", 4}}, "model.towers");
  check_refused(llama, {{"model.heads", 0}}, "model.heads");
  check_refused(llama, {{"model.layers", 2}}, "layers.1.input_layernorm");
  check_refused(llama, {{"model.mlp_width", 6}}, "gate_proj");
  check_refused(llama, {{"model.tie_embeddings", true}}, "lm_head");
}

TEST_CASE("an export replaces nothing, and one that overflows its type leaves nothing") {
  SampleTensors tensors = llama_tensors();
  tensors["lm_head.weight"].values[5] = 1e6;
  SampleModel model(llama_config(), tensors);
  const fs::path taken = model.scratch.write("taken/notes", "mine").parent_path();
  check_mentions(refusal_of([&] { export_to(taken, model); }), {"exists already"});
  CHECK(names_in(taken) == "notes");
  CHECK(message_of<Error>([&] {
          export_to(model.scratch.path() / "new/half", model, {}, "", DType::float16);
        }) == containing("lm_head.weight"));
  CHECK(names_in(model.scratch.path()) == "model taken");
}

TEST_CASE("a failure at any call leaves nothing, and a power cut nothing or the whole model") {
  SampleModel model(llama_config(), llama_tensors());
  const auto export_into = [&](const ScratchFolder& root) {
    return export_to(root.path() / "out", model, {{"data.tokenizer", "bytes"}},
                     "shard_megabytes = 0.001");
  };
  const ScratchFolder first;
  const std::string all = names_in(export_into(first));
  int64_t calls = 0;
  {
    const ScratchFolder root;
    sdk::FaultyDisk disk(root.path());
    int whole = 0;
    disk.around_each_sync([&] {
      const ScratchFolder after;
      disk.copy_survivors(after.path() / "cut", [] { return true; });
      if (const fs::path out = after.path() / "cut/out"; exists(out)) {
        ++whole;
        for (const fs::path& file : files_under(first.path())) {
          CHECK(contents_of(out / file.filename()) == contents_of(file));
        }
      }
    });
    export_into(root);
    CHECK(whole > 0);
    calls = disk.calls();
  }
  int failures = 0;
  for (int64_t call = 0; call < calls; ++call) {
    CAPTURE(call);
    const ScratchFolder root;
    sdk::FaultyDisk disk(root.path());
    disk.fail_calls(call, 1);
    try {
      CHECK(names_in(export_into(root)) == all);
    } catch (const Error&) {
      ++failures;
      CHECK(names_in(root.path()).empty());
    }
  }
  CHECK(failures > 20);
}

}  // namespace
}  // namespace trainer::testing
