#include <algorithm>
#include <numeric>
#include <vector>

#include <arrow/io/file.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include "columnar/batches.h"

namespace trainer::data {
namespace {

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) {
    leaves.push_back(field.column_index);
  }
  for (const parquet::arrow::SchemaField& child : field.children) {
    add_leaves(child, leaves);
  }
}

/// It reads a page at a time, however large a row group is, and starts none of Arrow's threads.
std::unique_ptr<parquet::arrow::FileReader> open_by_pages(
    const std::shared_ptr<arrow::io::ReadableFile>& file) {
  constexpr int64_t buffer_size = 256 << 10;
  parquet::ReaderProperties storage(arrow::system_memory_pool());
  storage.enable_buffered_stream();
  storage.set_buffer_size(buffer_size);
  storage.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties decoding(/*use_threads=*/false);
  decoding.set_pre_buffer(false);
  decoding.set_arrow_extensions_enabled(true);

  parquet::arrow::FileReaderBuilder builder;
  check(builder.Open(file, storage));
  // The writer's own types give the same values, and with its dictionaries each batch would get a
  // copy of the whole dictionary. Arrow has no setting that ignores them.
  if (const auto notes = builder.raw_reader()->metadata()->key_value_metadata()) {
    while (std::const_pointer_cast<arrow::KeyValueMetadata>(notes)->Delete("ARROW:schema").ok()) {
    }
  }
  return checked(builder.memory_pool(arrow::system_memory_pool())->properties(decoding)->Build());
}

class ParquetBatches final : public Batches {
 public:
  ParquetBatches(const std::filesystem::path& path, const RecordShapes& shapes) {
    const auto file =
        checked(arrow::io::ReadableFile::Open(path.string(), arrow::system_memory_pool()));
    size_ = checked(file->GetSize());
    file_ = open_by_pages(file);
    const auto metadata = file_->parquet_reader()->metadata();
    std::vector<int> row_groups(file_->num_row_groups());
    std::iota(row_groups.begin(), row_groups.end(), 0);
    rows_ = metadata->num_rows();
    if (rows_ == 0) {
      return;
    }
    const std::vector<parquet::arrow::SchemaField>& fields = file_->manifest().schema_fields;
    std::vector<std::string> names(fields.size());
    std::ranges::transform(fields, names.begin(),
                           [](const auto& one) { return one.field->name(); });
    std::vector<int> leaves;
    for (const size_t column : shapes.select_columns(names)) {
      add_leaves(fields[column], leaves);
    }
    file_->set_batch_size(1);
    batches_ = checked(file_->GetRecordBatchReader(row_groups, leaves));
  }

  std::shared_ptr<arrow::RecordBatch> next() override {
    auto batch = batches_ ? checked(batches_->Next()) : nullptr;
    if (batch) {
      check(batch->Validate());
      rows_read_ += batch->num_rows();
      // Only reading tells how long rows are, so batches grow with care.
      file_->set_batch_size(std::min(rows_of_block(*batch), (4 * batch->num_rows()) + 1));
    } else if (rows_read_ != rows_) {
      throw std::runtime_error("it does not have the number of rows that its footer states");
    }
    return batch;
  }

  uint64_t bytes_read() const override {
    const double share = rows_read_ < rows_ ? static_cast<double>(rows_read_) / rows_ : 1;
    return static_cast<uint64_t>(share * size_);
  }

 private:
  int64_t size_ = 0;
  int64_t rows_ = 0;
  int64_t rows_read_ = 0;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
};

}  // namespace

std::unique_ptr<Batches> open_parquet(const std::filesystem::path& file,
                                      const RecordShapes& shapes) {
  return std::make_unique<ParquetBatches>(file, shapes);
}

}  // namespace trainer::data
