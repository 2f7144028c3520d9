// A persistent tier in object storage; bucket_commits.h has the rules of its commit.
//
// The formats write files, so each host writes its workers' share into `.uploads` in its own run
// folder, and uploads that. The hosts need no file system in common.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include <trainer/sdk/checkpoint/tier.h>
#include <trainer/sdk/storage/bucket_lease.h>

namespace trainer::sdk {

/// The folder, beside the checkpoints, that holds the run's copy of its tokenizer.
inline constexpr const char* tokenizer_in_bucket = "tokenizer";

class BucketTier final : public Tier {
 public:
  BucketTier(const std::filesystem::path& url, const CheckpointFormat& format);

  std::vector<StoredCheckpoint> list() const override;
  bool is_own_folder() const override { return lease_ && lease_->is_held(); }
  void require_own_folder() override;
  void note_folder() const override {}
  Team team_for(Coordinator* coordinator, const std::string& subfolder) const override;
  void commit_apart(const StateTree& state, const std::filesystem::path& path,
                    Team& team) const override;

 private:
  void take_folder(const CheckpointSetup& setup) override;
  void remove_unfinished() override;
  void move(const std::filesystem::path& from, const std::filesystem::path& to) override;
  void erase(const StoredCheckpoint& checkpoint) override;
  Commit try_commit(const StateTree& state, int64_t step, Caching caching) override;

  void refuse_strangers() const;
  void upload_tokenizer();
  /// Rank 0 first calls `prepare`.
  Commit write_and_upload(const StateTree& state, const BucketUrl& url, Team& team,
                          const std::function<void()>& prepare) const;
  std::function<void()> check_after_a_stall() const;
  void clear_traces(const Team& team, const BucketUrl* unfinished) const;

  BucketUrl url_;
  std::filesystem::path uploads_;
  std::optional<NewFolders> created_;
  /// Empty once it is in the bucket.
  std::filesystem::path tokenizer_;
  /// Among the workers that see the same `uploads_`, this one is the first.
  bool leads_host_ = true;
  bool has_other_hosts_ = false;
  /// Only rank 0 has it.
  std::optional<BucketLease> lease_;
};

/// The tier of a folder, or of a bucket if that is a URL.
std::unique_ptr<Tier> persistent_tier_at(const std::filesystem::path& folder,
                                         const CheckpointFormat& format);

}  // namespace trainer::sdk
