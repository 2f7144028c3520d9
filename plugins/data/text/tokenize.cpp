#include "text/tokenize.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <format>
#include <future>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/progress_bar.h>
#include <trainer/sdk/system/resources.h>
#include <trainer/sdk/system/task_pool.h>

#include "files/corpus.h"
#include "text/pieces.h"
#include "text/text_file.h"

namespace trainer::data {
namespace {

/// This thread reads the files and writes the tokens; between the two it helps the others encode.
class Pipeline {
 public:
  Pipeline(const RecordEncoder& encoder, int64_t vocab_size, bool requires_end_token,
           ShardWriter& writer)
      : encoder_(&encoder),
        tokenizer_(&encoder.tokenizer()),
        vocab_size_(vocab_size),
        lacks_end_token_(requires_end_token && !tokenizer_->closing()),
        writer_(&writer) {}

  void add(TextPiece piece) {
    Job& job = jobs_.emplace_back(std::move(piece));
    job.task = Task([&job, this] { return encode_piece(job.piece, *encoder_); });
    job.result = job.task.get_future();
    // The task is moved out, since the job may be gone as soon as its result is ready.
    pool_.add(0, [&job] { Task(std::move(job.task))(); });
    if (std::ssize(jobs_) > 16 * threads_) {
      pool_.finish();
    }
    write_finished();
  }

  void finish() {
    pool_.finish();
    write_finished();
  }

 private:
  using Task = std::packaged_task<std::vector<Encoded>()>;

  struct Job {
    TextPiece piece;
    Task task;
    std::future<std::vector<Encoded>> result;
  };

  void write_finished() {
    for (; !jobs_.empty() &&
           jobs_.front().result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
         jobs_.pop_front()) {
      Job& job = jobs_.front();
      const TextPiece& piece = job.piece;
      position_ = piece.is_first ? 0 : position_;
      for (const Encoded& encoded : job.result.get()) {
        check_ids(encoded, *piece.file);
        check_ending(encoded, *piece.file);
        encoder_->write(encoded, *writer_);
      }
    }
  }

  void check_ids(const Encoded& encoded, const DataFile& file) {
    const std::vector<TokenId>& tokens = encoded.example.tokens;
    if (vocab_size_ < tokenizer_->vocab_size()) {
      const auto beyond =
          std::ranges::find_if(tokens, [&](int64_t id) { return id >= vocab_size_; });
      if (beyond != tokens.end()) {
        const int64_t place = beyond - tokens.begin();
        refuse_id(*beyond, vocab_size_, file.path.string(),
                  encoded.line > 0 ? std::format("position {} of line {}", place, encoded.line)
                                   : std::format("position {}", position_ + place));
      }
    }
    position_ += std::ssize(tokens);
  }

  /// A chat's format ends its answers, and a text that stands alone runs into nothing.
  void check_ending(const Encoded& encoded, const DataFile& file) {
    if (!lacks_end_token_ || !encoded.begins_document || encoded.example.tokens.empty()) {
      return;
    }
    const bool is_text = encoded.example.trained.empty();
    if (std::exchange(has_open_text_, is_text) || (!is_text && !encoded.is_chat)) {
      throw Refusal(std::format(
          "the tokenizer has no end-of-text token, so the documents of {} would run together, and "
          "the model would not learn to stop; name one of its tokens as data.end_token, or set "
          "data.require_end_token=false",
          file.path.string()));
    }
  }

  const RecordEncoder* encoder_;
  const TextTokenizer* tokenizer_;
  int64_t vocab_size_;
  bool lacks_end_token_;
  bool has_open_text_ = false;
  ShardWriter* writer_;
  int threads_ = sdk::usable_cores();
  /// Within the file.
  int64_t position_ = 0;
  std::deque<Job> jobs_;
  sdk::TaskPool pool_{threads_};
};

}  // namespace

void tokenize(const std::vector<DataFile>& files, const RecordEncoder& encoder, int64_t vocab_size,
              bool requires_end_token, ShardWriter& writer) {
  constexpr size_t longest_piece = 256U << 20U;
  uint64_t total_bytes = 0;
  for (const DataFile& file : files) {
    total_bytes += sdk::File::open(file.path).size();
  }
  sdk::ProgressBar progress("tokenizing", total_bytes);
  Pipeline pipeline(encoder, vocab_size, requires_end_token, writer);
  uint64_t bytes_before = 0;
  for (const DataFile& file : files) {
    TextFile reader(file.path, file.encoding);
    TextPiece piece{.file = &file, .is_first = true};
    // A search that has failed is repeated only on twice the text.
    for (size_t searched = 0; !reader.has_ended();
         progress.show(bytes_before + reader.bytes_read())) {
      piece.text += reader.next_block();
      if (reader.has_ended() || piece.text.size() < 2 * searched) {
        continue;
      }
      const size_t end = end_of_piece(piece.text, file.format, encoder.tokenizer());
      searched = end == 0 ? piece.text.size() : 0;
      if (searched > longest_piece) {
        throw Refusal(std::format("{}:{}: this goes on for over {} MiB without a break; divide it",
                                  file.path.string(), piece.first_line, longest_piece >> 20U));
      }
      if (end > 0) {
        TextPiece rest{.file = &file, .text = piece.text.substr(end)};
        piece.text.resize(end);
        rest.first_line = piece.first_line + std::ranges::count(piece.text, '\n');
        pipeline.add(std::exchange(piece, std::move(rest)));
      }
    }
    piece.is_last = true;
    pipeline.add(std::move(piece));
    bytes_before += reader.bytes_read();
  }
  pipeline.finish();
}

}  // namespace trainer::data
