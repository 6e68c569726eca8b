#pragma once

#include <cstdint>
#include <list>
#include <optional>

#include "model/heap_errors.h"
#include "model/heap_source.h"
#include "model/heap_tracker.h"
#include "model/stack_table.h"

namespace alloctrace::model {

// Each bound has a counter or a marked stack in the recording.
struct Limits {
  size_t processes = 200'000;
  size_t stacks = 2'000'000;
  size_t rows = 8'000'000;       // pairs of process and stack
  size_t entries = 100'000'000;  // live blocks, mappings and page samples of one process
  TimelineShape timeline;
};

static_assert(Limits().rows < Block::kMaxRows);

struct ProfileOptions {
  uint64_t start_ns = 0;
  uint32_t sample_bytes = 0;
  bool follows_children = false;
  bool prefers_samplers = false;  // a member switches from probes as soon as it has a sampler
  // For one that runs for months, with a single member: when the stacks run out, those that hold
  // nothing make room, and their history is kept as one sum.
  bool recycles_stacks = false;
  bool follows_pages = true;     // false without BPF
  bool describes_blocks = true;  // see HeapTracker::Options
  Limits limits;
};

// All that one capture has seen: a HeapTracker for each image, and the stacks that they share.
class Profile {
 public:
  // One image's part of the profile.
  struct Member {
    Profile* profile;
    proto::Process facts;  // name, arguments, fate: all that is not a figure
    HeapTracker tracker;
    CallCounters counters_before;  // from before the window
    CallCounters counters;
    uint64_t lost_by_recorder = 0;
    bool takes_heap = true;
    HeapSource source = HeapSource::kProbes;
    bool may_change_source = true;
    uint32_t sample_bytes = 0;  // the profile's, until its recorder goes over to sampling
    HeapErrors errors;

    bool takes(BlockKey block) const { return takes_heap && source_of(block) == source; }
    uint64_t lost_events() const {
      return counters.lost_events - counters_before.lost_events + lost_by_recorder;
    }
    void set_source(HeapSource chosen);
  };

  // `shared_losses` is the model's count so far of losses that concern every profile.
  Profile(const ProfileOptions& options, proto::Losses shared_losses);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  // Null when there is no room.
  Member* add_member(ImageId image, uint64_t start_ns, proto::Process facts);

  void set_sample_bytes(uint32_t sample_bytes) { options_.sample_bytes = sample_bytes; }
  // Switches the member to `source` if the profile prefers it, and resets its heap if it has one.
  void offer_source(Member& member, HeapSource source) const;
  void record_malloc(Member& member, uint32_t thread, Allocation allocation,
                     const PlacedStack& stack);

  // False if a profile with this interval is to leave the block out. Another capture may have the
  // process sampled more finely, or not at all.
  bool thin(Allocation& allocation, uint32_t sample_bytes);

  // Interns the stack. Past a limit, this is the overflow stack.
  StackId stack_for(const Member& member, const PlacedStack& stack);
  RowId row_for(Member& member, const PlacedStack& stack);
  void keep_stack(const Member& member, uint32_t key, const PlacedStack& stack);
  const KeptStacks& kept_stacks() const { return kept_stacks_; }
  // Whether the member may track another block, mapping or page. If not, that is counted as lost.
  bool has_room(const Member& member);

  // The second reads what the first brings into the cache.
  void prefetch_stack(const PlacedStack& stack) const { stacks_.prefetch(stack); }
  void prefetch_row(const Member& member, const PlacedStack& stack) {
    if (const auto* recent = stacks_.find_recent(stack))
      member.tracker.rows().prefetch(recent->row);
  }

  void recycle_stacks();

  const ProfileOptions& options() const { return options_; }
  const std::list<Member>& members() const { return members_; }
  const StackTable& stacks() const { return stacks_; }
  proto::Losses losses(const proto::Losses& shared_losses) const;
  uint64_t lost_blocks() const { return lost_blocks_; }
  size_t memory_bytes() const;

  // Adds its processes, as of `time_ns`.
  void write(uint64_t time_ns, const proto::Losses& shared_losses, HeapTracker::WriteOptions how,
             Snapshot& snapshot);

 private:
  size_t fold_idle_stacks(StackId rest, const std::vector<bool>& chosen);
  void release_unloaded_code(const AddressSpace& space);

  ProfileOptions options_;
  proto::Losses shared_losses_before_;
  uint64_t lost_processes_ = 0;
  uint64_t lost_blocks_ = 0;
  size_t rows_ = 0;
  size_t misses_before_recycling_ = 0;
  size_t modules_at_next_release_ = 0;
  uint64_t random_;
  StackTable stacks_;
  KeptStacks kept_stacks_;
  std::list<Member> members_;
};

}  // namespace alloctrace::model
