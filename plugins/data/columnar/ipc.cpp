#include <sys/mman.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/type.h>

#include <trainer/sdk/io/file.h>

#include "columnar/batches.h"

namespace trainer::data {
namespace {

/// Arrays point into it, so the pages of a column that is not read are never touched.
class MappedBuffer final : public arrow::Buffer {
 public:
  explicit MappedBuffer(const std::shared_ptr<const sdk::MappedFile>& file)
      : arrow::Buffer(file->text()), file_(file) {}

  /// They would count as this process's memory. Any that is needed again is mapped again.
  void release_pages() const { ::madvise(const_cast<uint8_t*>(data()), size(), MADV_DONTNEED); }

 private:
  std::shared_ptr<const sdk::MappedFile> file_;
};

class IpcBatches final : public Batches {
 public:
  IpcBatches(const std::filesystem::path& path, const RecordShapes& shapes)
      : bytes_(std::make_shared<MappedBuffer>(std::make_shared<sdk::MappedFile>(path))) {
    const std::vector<std::string> names = open({})->field_names();
    if (names.empty()) {
      return;
    }
    const std::vector<size_t> columns = shapes.select_columns(names);
    open({columns.begin(), columns.end()});
  }

  std::shared_ptr<arrow::RecordBatch> next() override {
    constexpr int blocks_between_releases = 32;
    if (++blocks_ % blocks_between_releases == 0) {
      bytes_->release_pages();
    }
    while (!stored_ || rows_given_ >= stored_->num_rows()) {
      stored_ = nullptr;
      stored_ = next_stored();
      if (!stored_) {
        return nullptr;
      }
      check(stored_->ValidateFull());
      rows_given_ = 0;
      rows_of_block_ = rows_of_block(*stored_);
    }
    return stored_->Slice(std::exchange(rows_given_, rows_given_ + rows_of_block_), rows_of_block_);
  }

  uint64_t bytes_read() const override {
    return file_ ? bytes_->size() / std::max(file_->num_record_batches(), 1) * batches_read_
                 : input_->Tell().ValueOr(0);
  }

 private:
  /// No columns stand for all.
  std::shared_ptr<arrow::Schema> open(std::vector<int> columns) {
    arrow::ipc::IpcReadOptions options{.memory_pool = arrow::system_memory_pool(),
                                       .included_fields = std::move(columns),
                                       .use_threads = false};
    input_ = std::make_shared<arrow::io::BufferReader>(bytes_);
    if (std::string_view(*bytes_).starts_with("ARROW1")) {
      file_ = checked(arrow::ipc::RecordBatchFileReader::Open(input_, options));
      return file_->schema();
    }
    stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(input_, options));
    return stream_->schema();
  }

  std::shared_ptr<arrow::RecordBatch> next_stored() {
    if (stream_) {
      return checked(stream_->Next());
    }
    return batches_read_ < file_->num_record_batches()
               ? checked(file_->ReadRecordBatch(batches_read_++))
               : nullptr;
  }

  std::shared_ptr<MappedBuffer> bytes_;
  std::shared_ptr<arrow::io::BufferReader> input_;
  // One of the two.
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  int batches_read_ = 0;
  int64_t blocks_ = 0;
  /// A batch as the writer made it, which may be all of the file.
  std::shared_ptr<arrow::RecordBatch> stored_;
  int64_t rows_given_ = 0;
  int64_t rows_of_block_ = 1;
};

}  // namespace

std::unique_ptr<Batches> open_ipc(const std::filesystem::path& file, const RecordShapes& shapes) {
  return std::make_unique<IpcBatches>(file, shapes);
}

}  // namespace trainer::data
