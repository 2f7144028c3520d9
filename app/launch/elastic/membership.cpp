#include "launch/elastic/membership.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace trainer::elastic {

void Membership::arrive(int seat, int pid) {
  if (const auto before = members_.find(seat); before != members_.end()) {
    lose(seat, before->second.pid, std::format("rank {} was replaced", seat), false);
  }
  members_[seat] = {.pid = pid};
}

void Membership::hear(int seat, const Notice& notice) {
  const auto found = members_.find(seat);
  if (found == members_.end()) {
    return;
  }
  best_step_ = std::max(best_step_, notice.step);
  has_begun_ = has_begun_ || notice.kind == Kind::running;
  is_stopping_ = is_stopping_ || notice.kind == Kind::stopping;
  if (notice.kind != Kind::ready) {
    return;
  }
  Member& member = found->second;
  if (std::exchange(member.is_in, false)) {
    if (!notice.text.empty() && troubles_.empty()) {
      note_trouble({.cause = notice.text}, true);
    }
    end_generation();
  }
  member.is_ready = true;
  member.has_state = notice.has_state;
  replica_size_ = std::max(notice.number, 1);
  decide();
}

bool Membership::has_taken_in(int seat) const {
  const auto found = members_.find(seat);
  return found != members_.end() && found->second.was_in;
}

void Membership::lose(int seat, int pid, const std::string& cause, bool is_certain) {
  const auto found = members_.find(seat);
  if (found != members_.end() && found->second.pid == pid) {
    const bool was_in = found->second.was_in;
    members_.erase(found);
    note_trouble({pid, cause, is_certain}, was_in);
    decide();
  } else if (const auto told = std::ranges::find(troubles_, pid, &Trouble::pid);
             told != troubles_.end() && !told->is_certain) {
    *told = {pid, cause, is_certain};
  }
}

void Membership::note_trouble(Trouble trouble, bool breaks_generation) {
  // Workers of one generation that are lost together, as those of a host are, count as one failure.
  // A worker that never joined has cost the training workers nothing.
  const bool is_new = breaks_generation ? troubles_.empty() : !stands_;
  if (is_new && ++failures_ >= rules_.max_failures) {
    give_up(std::format("{}. That is failure {}, which reaches elastic.max_failures", trouble.cause,
                        failures_));
  }
  if (!breaks_generation) {
    return;
  }
  for (const auto& [seat, member] : members_) {
    if (member.is_in) {
      orders_.emplace_back(seat, Notice{.kind = Kind::dissolve,
                                        .text = trouble.cause,
                                        .formation = {.generation = formed_.generation}});
    }
  }
  troubles_.push_back(std::move(trouble));
  end_generation();
}

void Membership::give_up(const std::string& reason) {
  if (doom_.empty()) {
    doom_ = reason + ". Repeat the command to resume from the last checkpoint";
  }
}

void Membership::end_generation() {
  if (std::exchange(stands_, false)) {
    waited_seconds_ = 0;
  }
}

void Membership::pass(double seconds) {
  waited_seconds_ += seconds;
  decide();
}

std::vector<int64_t> Membership::replicas_where(bool (*is_such)(const Member&)) const {
  std::vector<int64_t> seats;
  for (int first = 0; first + replica_size_ <= seats_; first += replica_size_) {
    const size_t before = seats.size();
    for (int seat = first; seat < first + replica_size_; ++seat) {
      if (const auto member = members_.find(seat);
          member != members_.end() && is_such(member->second)) {
        seats.push_back(seat);
      }
    }
    if (std::cmp_less(seats.size() - before, replica_size_)) {
      seats.resize(before);
    }
  }
  return seats;
}

void Membership::decide() {
  if (!failure_.empty()) {
    return;
  }
  const std::vector<int64_t> present =
      replicas_where([](const Member& one) { return one.is_in || one.is_ready; });
  if (stands_) {
    if (present.size() > formed_.seats.size() && doom_.empty() && !std::exchange(admits_, true)) {
      for (const int64_t seat : formed_.seats) {
        orders_.emplace_back(
            seat, Notice{.kind = Kind::admit, .formation = {.generation = formed_.generation}});
      }
    }
    return;
  }
  const bool is_overdue = waited_seconds_ >= rules_.longest_wait_seconds;
  if (std::ranges::any_of(members_, [](const auto& one) { return one.second.is_in; })) {
    if (is_overdue) {
      evict_stragglers();
    }
    return;
  }
  const int64_t replicas = std::ssize(present) / replica_size_;
  // Without such a replica, absent workers may hold a shard's only copy, in memory or on disk.
  const bool can_heal =
      !replicas_where([](const Member& one) { return one.is_ready && one.has_state; }).empty();
  const bool forms = replicas >= (is_stopping_ ? 1 : rules_.min_replicas) && !is_pausing() &&
                     (can_heal || std::cmp_equal(present.size(), seats_) || is_overdue ||
                      waited_seconds_ >= rules_.timeout_seconds);
  if (forms) {
    count_retry();
  } else if (is_overdue) {
    give_up(
        std::format("{}the run has had {} whole replica(s) for mesh.timeout_seconds ({} s), and "
                    "elastic.min_replicas is {}; start the missing hosts",
                    troubles_.empty() ? "" : troubles_.front().cause + ", and ", replicas,
                    rules_.longest_wait_seconds, rules_.min_replicas));
  }
  if (doom_.empty() ? forms : can_heal && formed_.final_failure.empty()) {
    form(present);
  } else {
    failure_ = doom_;
  }
}

// An error that no death explains may be a transient one of the file system.
bool Membership::is_pausing() const {
  const double pause = std::min({std::exp2(static_cast<double>(retries_)), rules_.timeout_seconds,
                                 rules_.longest_wait_seconds});
  return !troubles_.empty() && best_step_ <= stuck_at_step_ && waited_seconds_ < pause &&
         std::ranges::all_of(troubles_, [](const Trouble& one) { return one.pid == 0; });
}

void Membership::evict_stragglers() {
  waited_seconds_ = 0;
  for (const auto& [seat, member] : std::map(members_)) {
    if (member.is_in) {
      orders_.emplace_back(seat, Notice{.kind = Kind::evict, .pid = member.pid});
      lose(seat, member.pid,
           std::format("rank {} did not leave its group within mesh.timeout_seconds", seat), true);
    }
  }
}

// Only now have all survivors told how far they got.
void Membership::count_retry() {
  if (troubles_.empty()) {
    return;
  }
  const std::string& cause = troubles_.front().cause;
  if (best_step_ > stuck_at_step_) {
    stuck_at_step_ = best_step_;
    retries_ = 0;
    first_cause_ = cause;
  } else if (++retries_ > rules_.max_retries) {
    give_up(std::format(
        "{}. Since then the run has failed {} more time(s) without getting past step {}, which is "
        "beyond elastic.max_retries{}",
        first_cause_, retries_, best_step_, cause == first_cause_ ? "" : ". The last: " + cause));
  }
}

void Membership::form(std::vector<int64_t> seats) {
  formed_ = {.generation = formed_.generation + 1,
             .seats = std::move(seats),
             .waited_seconds = waited_seconds_,
             .has_begun = has_begun_,
             .final_failure = doom_};
  constexpr size_t most_told = 4;
  for (size_t index = 0; index < std::min(troubles_.size(), most_told); ++index) {
    formed_.cause += (index == 0 ? "" : "; ") + troubles_[index].cause;
  }
  troubles_.clear();
  for (auto& [seat, member] : members_) {
    member.was_in = member.is_in = std::ranges::binary_search(formed_.seats, seat);
    if (member.is_in) {
      member.is_ready = false;
      formed_.pids.push_back(member.pid);
      formed_.has_state = formed_.has_state || member.has_state;
    }
  }
  for (const int64_t seat : formed_.seats) {
    orders_.emplace_back(seat, Notice{.kind = Kind::form, .formation = formed_});
  }
  stands_ = true;
  admits_ = false;
}

}  // namespace trainer::elastic
