#include "model/profile.h"

#include <algorithm>

#include "model/capped_estimates.h"

namespace alloctrace::model {

Profile::Profile(const ProfileOptions& options, proto::Losses shared_losses)
    : options_(options),
      shared_losses_before_(std::move(shared_losses)),
      random_(options.start_ns),
      stacks_(options.limits.stacks) {}

Profile::Member* Profile::add_member(ImageId image, uint64_t start_ns, proto::Process facts) {
  if (members_.size() >= options_.limits.processes) {
    ++lost_processes_;
    return nullptr;
  }
  return &members_.emplace_back(
      Member{.profile = this,
             .facts = std::move(facts),
             .tracker = HeapTracker(
                 image, options_.start_ns, start_ns,
                 {options_.limits.timeline, options_.follows_pages, options_.describes_blocks}),
             .sample_bytes = options_.sample_bytes});
}

size_t Profile::fold_idle_stacks(StackId rest, const std::vector<bool>& chosen) {
  const auto folded = members_.front().tracker.fold_idle_stacks(rest, chosen);
  stacks_.remove(folded);
  rows_ -= std::min(rows_, folded.size());
  return folded.size();
}

// Each file that a stack refers to is kept open, so a process that loads new ones for ever would
// fill the daemon's descriptors and the disk with them.
void Profile::release_unloaded_code(const AddressSpace& space) {
  constexpr size_t kUnloadedFilesKept = 16;
  const std::vector<CodeRef> mapped = space.code_with_copies();
  if (!mapped.empty() && stacks_.modules_held() > mapped.size() + kUnloadedFilesKept) {
    const StackId rest = stacks_.overflow();
    fold_idle_stacks(rest, stacks_.stacks_outside(mapped));
  }
  modules_at_next_release_ = stacks_.modules_held() + kUnloadedFilesKept;
}

void Profile::recycle_stacks() {
  const StackId rest = stacks_.overflow();
  const size_t folded = fold_idle_stacks(rest, std::vector<bool>(stacks_.numbers_used(), true));
  // It walks every row, so a table that is full of busy stacks is not tried again at once.
  const size_t worthwhile = options_.limits.stacks / 8;
  misses_before_recycling_ = worthwhile - std::min(worthwhile, folded);
}

StackId Profile::stack_for(const Member& member, const PlacedStack& stack) {
  if (options_.recycles_stacks && stacks_.modules_held() > modules_at_next_release_) {
    release_unloaded_code(stack.space);
  }
  std::optional<StackId> id = stacks_.intern(stack);
  if (!id && options_.recycles_stacks && misses_before_recycling_-- == 0) {
    recycle_stacks();
    id = stacks_.intern(stack);
  }
  if (id && (member.tracker.has_row(*id) || ++rows_ <= options_.limits.rows)) return *id;
  return stacks_.overflow();
}

// Members that were forked from one another share the cached row number, so it must be checked.
RowId Profile::row_for(Member& member, const PlacedStack& stack) {
  const StackTable::Recent* known = stacks_.find_recent(stack);
  if (known != nullptr && member.tracker.rows().is_row_of(known->row, known->stack))
    return known->row;
  const RowId row = member.tracker.row_of(stack_for(member, stack));
  if (StackTable::Recent* recent = stacks_.find_recent(stack)) recent->row = row;
  return row;
}

void Profile::keep_stack(const Member& member, uint32_t key, const PlacedStack& stack) {
  if (key != 0 && kept_stacks_.size() < options_.limits.rows)
    kept_stacks_.try_emplace(key, stack_for(member, stack));
}

bool Profile::has_room(const Member& member) {
  if (member.tracker.entries() < options_.limits.entries) return true;
  ++lost_blocks_;
  return false;
}

bool Profile::thin(Allocation& allocation, uint32_t sample_bytes) {
  if (allocation.sample_bytes >= sample_bytes) return true;
  const uint32_t finer = std::exchange(allocation.sample_bytes, sample_bytes);
  random_ = random_ * 6364136223846793005 + 1442695040888963407;
  const double uniform = static_cast<double>(random_ >> 11) * 0x1p-53;
  return uniform * chance_of_sampling(allocation.bytes, finer) <
         chance_of_sampling(allocation.bytes, sample_bytes);
}

void Profile::Member::set_source(HeapSource chosen) {
  source = chosen;
  facts.clear_sampler();
  if (source != HeapSource::kProbes) {
    facts.mutable_sampler()->set_foreign(source == HeapSource::kForeignSampler);
  }
}

void Profile::offer_source(Member& member, HeapSource source) const {
  if (!options_.prefers_samplers || !member.may_change_source || source <= member.source) return;
  if (member.tracker.allocations() != 0) {
    if (member.facts.fate() != proto::Process::FATE_RUNNING) return;
    member.tracker.forget_heap();
    proto::HeapWindow& window = *member.facts.mutable_heap_window();
    window.set_state(proto::HeapWindow::STATE_CURRENT);
    window.set_start_ns(member.tracker.now_ns());
  }
  member.set_source(source);
}

void Profile::record_malloc(Member& member, uint32_t thread, Allocation allocation,
                            const PlacedStack& stack) {
  if (!member.takes(allocation.block)) {
    offer_source(member, source_of(allocation.block));
    if (!member.takes(allocation.block)) return;
  }
  if (member.source != HeapSource::kProbes) {
    proto::Sampler& sampler = *member.facts.mutable_sampler();
    if (allocation.sample_bytes != 0) sampler.set_sample_bytes(allocation.sample_bytes);
  } else if (!thin(allocation, options_.sample_bytes)) {
    return;
  }
  if (!has_room(member)) return;
  member.tracker.record_malloc(thread, allocation, row_for(member, stack));
}

proto::Losses Profile::losses(const proto::Losses& shared_losses) const {
  proto::Losses losses;
  uint64_t events = shared_losses.events() - shared_losses_before_.events();
  for (const Member& member : members_) events += member.lost_events();
  losses.set_events(events);
  losses.set_blocks(lost_blocks_);
  if (options_.follows_children) {
    losses.set_processes(lost_processes_ + shared_losses.processes() -
                         shared_losses_before_.processes());
  }
  losses.set_side_band_records(shared_losses.side_band_records() -
                               shared_losses_before_.side_band_records());
  return losses;
}

size_t Profile::memory_bytes() const {
  size_t bytes = stacks_.memory_bytes();
  for (const Member& member : members_) bytes += sizeof member + member.tracker.memory_bytes();
  return bytes;
}

void Profile::write(uint64_t time_ns, const proto::Losses& shared_losses,
                    HeapTracker::WriteOptions how, Snapshot& snapshot) {
  proto::Recording& recording = snapshot.recording();
  recording.set_sample_bytes(std::max<uint64_t>(recording.sample_bytes(), options_.sample_bytes));
  how.first_stack = stacks_.write(snapshot);
  const bool always_with_regions = how.with_regions;
  uint64_t duration_ns = std::max(time_ns, options_.start_ns) - options_.start_ns;
  for (Member& member : members_) {
    const bool running = member.facts.fate() == proto::Process::FATE_RUNNING;
    if (running) member.tracker.advance(time_ns);
    proto::Process& process = *recording.add_processes() = member.facts;
    how.with_regions = always_with_regions || !running || member.tracker.had_failure();
    how.sample_bytes = member.sample_bytes;
    member.tracker.write(how, process);
    member.errors.write(kept_stacks_, how.first_stack, process);
    cap_estimates(std::max(options_.sample_bytes, member.sample_bytes), process);
    restrict_allocators(member.source, process);
    process.set_resident_unconfirmed(!running);
    if (options_.sample_bytes != 0 || member.sample_bytes != 0) process.clear_unmatched_frees();
    recording.set_sample_bytes(std::max<uint64_t>(recording.sample_bytes(), member.sample_bytes));
    process.set_lost_events(member.lost_events());
    process.set_abandoned_calls(member.counters.abandoned_calls -
                                member.counters_before.abandoned_calls);
    duration_ns = std::max(duration_ns, process.end_ns());
  }
  recording.set_duration_ns(std::max(recording.duration_ns(), duration_ns));

  // Shared losses are the same ones in each profile of a snapshot, so they do not add up.
  const proto::Losses own = losses(shared_losses);
  const uint64_t shared_events = shared_losses.events() - shared_losses_before_.events();
  proto::Losses& sum = *recording.mutable_losses();
  sum.set_events(std::max(sum.events(), shared_events) + own.events() - shared_events);
  sum.set_blocks(sum.blocks() + own.blocks());
  sum.set_processes(std::max(sum.processes(), own.processes()));
  sum.set_side_band_records(std::max(sum.side_band_records(), own.side_band_records()));
}

}  // namespace alloctrace::model
