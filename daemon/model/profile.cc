#include "daemon/model/profile.h"

#include <algorithm>

#include "proto/recording_file.h"

namespace alloctrace::model {

Profile::Profile(uint64_t start_ns, uint64_t sample_bytes, const Limits& limits)
    : start_ns_(start_ns), sample_bytes_(sample_bytes), limits_(limits), stacks_(limits.stacks) {}

Profile::Member* Profile::add_member(uint64_t start_ns, proto::Process facts) {
  if (members_.size() >= limits_.processes) {
    losses_.set_processes(losses_.processes() + 1);
    return nullptr;
  }
  return &members_.emplace_back(Member{this, std::move(facts), Ledger(start_ns_, start_ns)});
}

StackId Profile::stack_for(const Member& member, const AddressSpace& space, const RawStack& stack) {
  const StackId id = stacks_.intern(space, stack);
  if (member.ledger.has_row(id)) return id;
  return ++rows_ <= limits_.rows ? id : stacks_.overflow();
}

bool Profile::has_room(const Member& member) {
  if (member.ledger.entries() < limits_.entries) return true;
  losses_.set_blocks(losses_.blocks() + 1);
  return false;
}

void Profile::allocate(Member& member, const Caller& caller, const Allocation& allocation,
                       const AddressSpace& space, const RawStack& stack) {
  if (!has_room(member)) return;
  member.ledger.allocate(caller.thread, allocation, stack_for(member, space, stack));
}

void Profile::remap(Member& member, const Remapping& remapping, const AddressSpace& space,
                    const RawStack& stack) {
  if (remapping.bytes != 0 && has_room(member)) {
    member.ledger.remap(remapping, stack_for(member, space, stack));
  } else {
    Remapping unmapping = remapping;
    unmapping.bytes = 0;
    member.ledger.remap(unmapping, StackId{});
  }
}

void Profile::refuse(Member& member, const Refusal& refusal, const AddressSpace& space,
                     const RawStack& stack) {
  member.ledger.refuse(refusal, stack_for(member, space, stack));
}

Snapshot Profile::snapshot(uint64_t time_ns) {
  Snapshot snapshot;
  proto::Recording& recording = snapshot.recording;
  recording.set_format_version(proto::kFormatVersion);
  recording.set_sample_bytes(sample_bytes_);
  recording.add_strings();
  snapshot.code = stacks_.write(recording);

  proto::Losses& losses = *recording.mutable_losses() = losses_;
  uint64_t duration_ns = std::max(time_ns, start_ns_) - start_ns_;
  for (Member& member : members_) {
    if (member.facts.fate() == proto::Process::FATE_RUNNING) member.ledger.advance(time_ns);
    proto::Process& process = *recording.add_processes() = member.facts;
    member.ledger.write(process);
    if (sample_bytes_ != 0) process.clear_unmatched_frees();
    process.set_lost_events(member.counters.lost_events - member.counters_before.lost_events);
    process.set_abandoned_calls(member.counters.abandoned_calls -
                                member.counters_before.abandoned_calls);
    losses.set_events(losses.events() + process.lost_events());
    duration_ns = std::max(duration_ns, process.end_ns());
  }
  recording.set_duration_ns(duration_ns);
  return snapshot;
}

}  // namespace alloctrace::model
