#include "targets.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include <trainer/api/tasks.h>
#include <trainer/hub/name.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/url.h>

#include "../../net/store_request.h"
#include "../../plugins/checkpoint_hf/reader.h"
#include "../../plugins/checkpoint_hf/safetensors.h"
#include "../../plugins/checkpoint_mdl/foreign/pickle.h"
#include "../../plugins/checkpoint_mdl/foreign/torch_archive.h"
#include "../../plugins/checkpoint_orbaxlike/file_store.h"
#include "../../plugins/checkpoint_orbaxlike/ocdbt.h"
#include "../../plugins/checkpoint_orbaxlike/zarr_reader.h"
#include "hub/data_files.h"
#include "loader/catalog.h"
#include "loader/plugin_stamp.h"
#include "text_tokenizer.h"

namespace trainer::fuzz {
namespace {

namespace fs = std::filesystem;

/// An input on the disk.
class Files {
 public:
  explicit Files(std::string_view input) {
    constexpr std::string_view mark = "\n=== ";
    fs::create_directory(folder);
    while (input.starts_with(mark)) {
      const size_t end_of_name = std::min(input.find('\n', 1), input.size());
      const std::string name(input.substr(mark.size(), end_of_name - mark.size()));
      input.remove_prefix(std::min(end_of_name + 1, input.size()));
      const std::string_view bytes = input.substr(0, input.find(mark));
      input.remove_prefix(bytes.size());
      if (stays_inside(name)) {
        std::error_code ignored;
        fs::create_directories((folder / name).parent_path(), ignored);
        std::ofstream(folder / name, std::ios::binary) << bytes;
      }
    }
  }
  Files(const Files&) = delete;
  Files& operator=(const Files&) = delete;
  ~Files() { fs::remove_all(folder); }

  std::string text_of(const char* name) const { return sdk::read_file(folder / name, SIZE_MAX); }

  const fs::path folder = fs::temp_directory_path() / ("trainer-fuzz-" + std::to_string(getpid()));

 private:
  static bool stays_inside(const std::string& name) {
    return name.size() < 200 && !name.starts_with('/') && name.find("..") == std::string::npos &&
           name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._/") == std::string::npos;
  }
};

void read_ocdbt(const Files& files) {
  const auto store = orbax::ocdbt::open(files.folder);
  for (const std::string& key : sdk::split(files.text_of("keys"), '\n')) {
    if (const auto value = store->find(key)) {
      value->read_all(size_t{1} << 20U);
    }
  }
}

/// At most 4096 elements.
Slice corner_of(const Shape& shape) {
  Slice corner = Slice::whole(shape);
  for (int64_t room = 4096; int64_t& extent : corner.extent) {
    extent = std::min({extent, room, int64_t{64}});
    room /= std::max<int64_t>(extent, 1);
  }
  return corner;
}

void read_zarr(const Files& files) {
  const auto store = orbax::file_store::open(files.folder);
  const auto array = orbax::zarr::open(*store, "a", !exists(files.folder / "a/.zarray"));
  const Slice corner = corner_of(array.shape);
  std::vector<std::byte> elements(sdk::size_of(corner, array.dtype));
  orbax::zarr::read(*store, array, corner, elements);
}

/// The built-in data source, on all the files.
std::unique_ptr<Component> data_source(const Files& files, Options& options) {
  static Catalog catalog({}, TRAINER_PLUGIN_DIRECTORY);
  const ComponentFactory& factory = catalog.load(Kind::data, "files");
  factory.declare(options);
  options.set("train", files.folder.string(), "the target");
  options.set("eval_fraction", 0.0, "the target");
  return factory.create(options);
}

void read_rows(const Files& files) {
  constexpr int64_t length = 8;
  Options options("data");
  const std::unique_ptr<Component> source = data_source(files, options);
  const auto rows = static_cast<DataSource&>(*source).open_training(
      {.sequence_length = length, .vocab_size = 60000});
  std::array<std::array<int64_t, length>, 4> tables{};
  std::array<float, length> weights{};
  for (int64_t number = 0; number < 32; ++number) {
    rows->read(number, {tables[0], tables[1], weights, tables[2], tables[3]});
  }
}

/// The first letter of the hidden file `.kind` says which kind of record an objective asks for.
void read_objective_records(const Files& files) {
  const std::string letter = files.text_of(".kind");
  const RecordKind kind = letter.starts_with('l')   ? RecordKind::labelled
                          : letter.starts_with('q') ? RecordKind::questions
                                                    : RecordKind::pairs;
  Options options("data");
  const std::unique_ptr<Component> source = data_source(files, options);
  const auto records = static_cast<DataSource&>(*source).open_training(
      {.sequence_length = 256, .vocab_size = 60000, .records = kind, .new_tokens = 4});
  for (int64_t number = 0; number < 4; ++number) {
    records->read_record(number);
  }
}

void read_questions(const Files& files) {
  Options options("data");
  data_source(files, options)->as<TaskSource>()->read_questions(files.folder.string(), false);
}

/// All that the Hub says about a data set, and the name that a user gives it.
void read_hub_answers(const Files& files) {
  hub::Name::parse(hub::RepositoryType::dataset, files.text_of("name"));
  hub::commit_in(files.text_of("revision"), "a revision");
  hub::TreeText listing;
  listing.add_page(files.text_of("page"), "a page");
  const hub::Tree tree = hub::parse_tree(listing.text(), "a tree");
  data::files_matching(tree, files.text_of("glob"));
  data::splits_in(tree, {});
  for (const data::CardSubset& subset : data::subsets_in(files.text_of("readme"))) {
    data::splits_in(tree, subset);
  }
}

/// The commit gets its checksum here, since the fuzzer could not guess one.
void read_bucket_commit(const Files& files) {
  const std::string url = files.text_of("url");
  if (sdk::is_bucket_url(url)) {
    (sdk::BucketUrl(url).parent() / "below").text();
  }
  sdk::Manifest::parse(sdk::with_crc(files.text_of("commit")), "a commit");
}

/// config.json, an adapter's configuration, and weights that others have quantized.
void read_model(const Files& files) {
  Options options("checkpoint");
  sdk::ReadLimits::declare_options(options);
  const auto stored = hf::open_model(files.folder, sdk::ReadLimits::from(options));
  const auto ours = stored ? stored->translated({}) : nullptr;
  if (!ours) {
    throw Refusal("it is no model");
  }
  for (const StoredArray& array : ours->arrays()) {
    const Slice corner = corner_of(array.shape);
    std::vector<std::byte> elements(sdk::size_of(corner, array.dtype));
    ours->read(array.path, corner, elements);
  }
}

void read_tokenizer(const Files& files) {
  Options options("data");
  data::declare_tokenizer_options(options);
  options.set("tokenizer", files.folder.string(), "the target");
  const auto tokenizer = data::make_tokenizer(options);
  const std::string text = files.text_of("text");
  tokenizer->decode(tokenizer->encode(text));
  tokenizer->last_cut(text);
  const std::vector<Message> chat{{"user", text}, {"assistant", "so be it"}};
  tokenizer->conversation(chat);
}

Target on_files(void (*read)(const Files&)) {
  return [read](std::string_view input) { read(Files(input)); };
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all{
      {"stamp", on_files([](const Files& files) { read_stamp(files.folder / "plugin.so"); })},
      {"ocdbt", on_files(read_ocdbt)},
      {"zarr", on_files(read_zarr)},
      {"pickle",
       [](std::string_view bare) { const mdl::foreign::Pickle pickle(bare, "a pickle"); }},
      {"torch_archive", on_files([](const Files& files) {
         mdl::foreign::survey_torch_archive(sdk::File::open(files.folder / "saved.mdl"));
       })},
      {"safetensors", on_files([](const Files& files) {
         hf::read_header(sdk::File::open(files.folder / "model.safetensors"));
       })},
      {"tokens", on_files(read_rows)},
      {"records", on_files(read_rows)},
      {"objective_records", on_files(read_objective_records)},
      {"questions", on_files(read_questions)},
      {"hub", on_files(read_hub_answers)},
      {"bucket", on_files(read_bucket_commit)},
      {"model", on_files(read_model)},
      {"store", [](std::string_view bare) { StoreRequest::decode(bare); }},
      {"tokenizer", on_files(read_tokenizer)},
  };
  return all;
}

}  // namespace trainer::fuzz
