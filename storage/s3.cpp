// S3, and the services that speak its protocol, through the AWS SDK.
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <format>
#include <iostream>
#include <utility>

#include <aws/core/Aws.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/interruption.h>
#include <trainer/sdk/storage/object_store.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer {
namespace {

namespace model = Aws::S3::Model;
using Status = Aws::Http::HttpResponseCode;

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// The pauses double, and with nine attempts they add up to 25 seconds.
class Patience final : public Aws::Client::DefaultRetryStrategy {
 public:
  explicit Patience(int attempts) : DefaultRetryStrategy(attempts - 1, 100) {}

  // The SDK blames a wrong key on the clock, which it has set right after one try.
  bool ShouldRetry(const Aws::Client::AWSError<Aws::Client::CoreErrors>& error,
                   long retries) const override {
    return (error.GetResponseCode() != Status::FORBIDDEN || retries == 0) &&
           DefaultRetryStrategy::ShouldRetry(error, retries);
  }
};

Aws::S3::S3ClientConfiguration configuration() {
  Aws::S3::S3ClientConfiguration settings;
  settings.endpointOverride = variable("AWS_ENDPOINT_URL_S3").empty()
                                  ? variable("AWS_ENDPOINT_URL")
                                  : variable("AWS_ENDPOINT_URL_S3");
  // Few other services give each bucket a host name, or take AWS's newer checksums. TLS guards the
  // bytes on their way, and a checkpoint has checksums of its own.
  settings.useVirtualAddressing = settings.endpointOverride.empty();
  settings.checksumConfig = {Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED,
                             Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED};
  settings.caFile = variable("AWS_CA_BUNDLE");
  settings.allowSystemProxy = true;
  settings.disableExpectHeader = true;
  settings.maxConnections = 64;
  settings.connectTimeoutMs = 10'000;
  settings.requestTimeoutMs = 60'000;  // This limits silence, and not the whole request.
  int attempts = 9;
  const std::string stated = variable("AWS_MAX_ATTEMPTS");
  std::from_chars(stated.data(), stated.data() + stated.size(), attempts);
  settings.retryStrategy = std::make_shared<Patience>(attempts);
  return settings;
}

/// A stream on memory that the caller owns.
class MemoryStream final : public std::iostream {
 public:
  explicit MemoryStream(std::span<const char> memory)
      : std::iostream(nullptr),
        buffer_(reinterpret_cast<unsigned char*>(const_cast<char*>(memory.data())), memory.size()) {
    rdbuf(&buffer_);
  }

 private:
  Aws::Utils::Stream::PreallocatedStreamBuf buffer_;
};

const char* remedy_for(const Aws::S3::S3Error& error) {
  switch (error.GetResponseCode()) {
    case Status::NOT_FOUND:
      return "check the bucket's name, or create it";
    case Status::UNAUTHORIZED:
    case Status::FORBIDDEN:
      return "check the credentials, such as AWS_PROFILE or AWS_ACCESS_KEY_ID, and their rights";
    case Status::MOVED_PERMANENTLY:
    case Status::BAD_REQUEST:
      return "check that AWS_REGION is the bucket's, and that the credentials have not expired";
    default:
      return "check the network and AWS_ENDPOINT_URL, or try again later";
  }
}

class S3Bucket final : public sdk::ObjectStore {
 public:
  explicit S3Bucket(std::string name) : name_(std::move(name)), client_(configuration()) {}

  std::optional<sdk::ObjectInfo> find(const std::string& key) const override {
    const auto outcome = client_.HeadObject(request_for<model::HeadObjectRequest>(key));
    if (has_status(outcome, Status::NOT_FOUND)) {
      return std::nullopt;
    }
    const auto& head = result_of(outcome, "find", key);
    return sdk::ObjectInfo{key, static_cast<uint64_t>(head.GetContentLength()),
                           head.GetLastModified().Seconds(), head.GetETag()};
  }

  std::vector<sdk::ObjectInfo> list(const std::string& folder) const override {
    return listing({}, folder);
  }

  std::vector<std::string> names_in(const std::string& folder) const override {
    std::vector<std::string> names;
    for (const auto& entry : listing(model::ListObjectsV2Request().WithDelimiter("/"), folder)) {
      names.push_back(entry.key.substr(folder.empty() ? 0 : folder.size() + 1));
    }
    std::erase(names, "");
    return names;
  }

  bool read(const sdk::ObjectInfo& object, uint64_t offset,
            std::span<char> destination) const override {
    auto request = request_for<model::GetObjectRequest>(object.key);
    request.SetRange(std::format("bytes={}-{}", offset, offset + destination.size() - 1));
    request.SetIfMatch(object.version);
    // An error's text goes into the same stream, so a small destination would cut it short.
    constexpr size_t room_for_errors = size_t{1} << 16U;
    const bool is_in_place = destination.size() >= room_for_errors;
    if (is_in_place) {
      request.SetResponseStreamFactory([=] { return Aws::New<MemoryStream>("s3", destination); });
    }
    const auto outcome = client_.GetObject(request);
    if (has_status(outcome, Status::NOT_FOUND) ||
        has_status(outcome, Status::PRECONDITION_FAILED)) {
      return false;
    }
    const auto& result = result_of(outcome, "read", object.key);
    return result.GetContentLength() == std::ssize(destination) &&
           (is_in_place || result.GetBody().read(destination.data(), std::ssize(destination)));
  }

  void write(const std::string& key, std::string_view bytes) const override {
    constexpr size_t most_parts = 10'000;
    const size_t part_bytes = std::max(size_t{16} << 20U, (bytes.size() / most_parts) + 1);
    if (bytes.size() <= part_bytes) {
      result_of(client_.PutObject(with_body(request_for<model::PutObjectRequest>(key), bytes)),
                "write", key);
      return;
    }
    // A request that was repeated may have begun a second upload, so all of this key's are ended.
    try {
      write_parts(key, bytes, part_bytes);
    } catch (const Error&) {
      abort_writes(key);
      throw;
    }
    abort_writes(key);
  }

  void remove(const std::string& key) const override {
    const auto outcome = client_.DeleteObject(request_for<model::DeleteObjectRequest>(key));
    if (!has_status(outcome, Status::NOT_FOUND)) {
      result_of(outcome, "remove", key);
    }
  }

  void abort_writes(const std::string& key) const override {
    const auto outcome = client_.ListMultipartUploads(
        model::ListMultipartUploadsRequest().WithBucket(name_).WithPrefix(key));
    // The rights for this are often left out, and the bucket's own rules must do it then.
    if (has_status(outcome, Status::FORBIDDEN) || has_status(outcome, Status::NOT_IMPLEMENTED)) {
      return;
    }
    for (const auto& upload : result_of(outcome, "list the uploads of", key).GetUploads()) {
      if (upload.GetKey() == key || upload.GetKey().starts_with(key + '/')) {
        const auto aborted = client_.AbortMultipartUpload(
            request_for<model::AbortMultipartUploadRequest>(upload.GetKey())
                .WithUploadId(upload.GetUploadId()));
        if (!has_status(aborted, Status::NOT_FOUND) && !has_status(aborted, Status::FORBIDDEN)) {
          result_of(aborted, "abort the upload of", upload.GetKey());
        }
      }
    }
  }

 private:
  template <class Request>
  Request request_for(const std::string& key) const {
    return Request().WithBucket(name_).WithKey(key);
  }

  template <class Request>
  static Request with_body(Request request, std::string_view bytes) {
    request.SetBody(std::make_shared<MemoryStream>(bytes));
    request.SetContentLength(std::ssize(bytes));
    return request;
  }

  static bool has_status(const auto& outcome, Status status) {
    return !outcome.IsSuccess() && outcome.GetError().GetResponseCode() == status;
  }

  /// The service's own text is left out, since it may repeat a key or a token.
  template <class Result>
  const Result& result_of(const Aws::Utils::Outcome<Result, Aws::S3::S3Error>& outcome,
                          std::string_view action, const std::string& key) const {
    if (outcome.IsSuccess()) {
      return outcome.GetResult();
    }
    const Aws::S3::S3Error& error = outcome.GetError();
    const int status = static_cast<int>(error.GetResponseCode());
    const std::string& code = error.GetExceptionName();
    const std::string cause =
        status < 300 && code.empty()
            ? error.GetMessage().substr(0, error.GetMessage().find('\n'))
            : std::format("HTTP {}{}{}", status, code.empty() ? "" : " ", code);
    throw sdk::FileError(
        std::format("cannot {} s3://{}/{}: {}; {}", action, name_, key, cause, remedy_for(error)),
        {});
  }

  /// With a delimiter, each folder comes as an entry too.
  std::vector<sdk::ObjectInfo> listing(model::ListObjectsV2Request request,
                                       const std::string& folder) const {
    request.WithBucket(name_).SetPrefix(folder.empty() ? "" : folder + '/');
    std::vector<sdk::ObjectInfo> all;
    for (bool has_more = true; has_more;) {
      const auto outcome = client_.ListObjectsV2(request);
      const auto& page = result_of(outcome, "list", folder);
      for (const auto& object : page.GetContents()) {
        all.push_back({object.GetKey(), static_cast<uint64_t>(object.GetSize()),
                       object.GetLastModified().Seconds(), object.GetETag()});
      }
      for (const auto& inner : page.GetCommonPrefixes()) {
        all.push_back({inner.GetPrefix().substr(0, inner.GetPrefix().size() - 1)});
      }
      has_more = page.GetIsTruncated();
      request.SetContinuationToken(page.GetNextContinuationToken());
    }
    return all;
  }

  void write_parts(const std::string& key, std::string_view bytes, size_t part_bytes) const {
    constexpr int parts_at_once = 16;
    const auto begun =
        client_.CreateMultipartUpload(request_for<model::CreateMultipartUploadRequest>(key));
    const std::string& id = result_of(begun, "write", key).GetUploadId();
    Aws::Vector<model::CompletedPart> parts((bytes.size() + part_bytes - 1) / part_bytes);
    sdk::TaskPool pool(parts_at_once);
    for (int index = 0; index < std::ssize(parts); ++index) {
      pool.add(0, [&, index] {
        sdk::throw_if_interrupted();
        const auto sent = client_.UploadPart(with_body(
            request_for<model::UploadPartRequest>(key).WithUploadId(id).WithPartNumber(index + 1),
            bytes.substr(index * part_bytes, part_bytes)));
        parts[index].WithPartNumber(index + 1).SetETag(result_of(sent, "write", key).GetETag());
      });
    }
    pool.finish();
    result_of(client_.CompleteMultipartUpload(
                  request_for<model::CompleteMultipartUploadRequest>(key)
                      .WithUploadId(id)
                      .WithMultipartUpload(model::CompletedMultipartUpload().WithParts(parts))),
              "write", key);
  }

  std::string name_;
  Aws::S3::S3Client client_;
};

}  // namespace
}  // namespace trainer

void trainer_open_bucket(const std::string& bucket,
                         std::unique_ptr<trainer::sdk::ObjectStore>& store) {
  // The SDK is never shut down, since a lease may still be renewed while the process exits.
  [[maybe_unused]] static const bool has_started = (Aws::InitAPI({}), true);
  store = std::make_unique<trainer::S3Bucket>(bucket);
}
