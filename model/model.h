#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/address_spaces.h"
#include "model/continuous_profile.h"
#include "model/events.h"
#include "model/profile.h"

namespace alloctrace::model {

// Routes events, in order of time, to every profile that watches their image: one Profile for each
// capture, and the agent's ContinuousProfile. Each applies them to a HeapTracker of its own. The
// model makes no system calls and reads no clock, so recorded events replay through it. One thread
// owns it.
class Model {
 public:
  AddressSpaces& spaces() { return spaces_; }

  // A profile follows the images that it is given through exec, and their children if it is to.
  Profile& open_profile(const ProfileOptions& options);
  void watch(Profile& profile, ImageId image, const InitialProcessState& process);
  // The same, but `image` itself stays out of the recording.
  void watch_successors(Profile& profile, ImageId image, uint32_t pid);
  Snapshot snapshot(Profile& profile, uint64_t time_ns);
  // Returns the processes that no profile watches any more.
  std::vector<uint32_t> close_profile(Profile& profile);

  // An image that is forked or exec'd from one in the agent's scope is in it too. Each has a
  // ContinuousProfile with these options, unless that has been ended because a rule ignores it.
  void set_continuous_options(const ProfileOptions& options) { continuous_options_ = options; }
  // A second call restarts the image's profile from nothing.
  void add_to_scope(ImageId image, uint64_t time_ns, const InitialProcessState& process);
  void end_continuous_profile(ImageId image);
  void remove_from_scope(ImageId image);
  ContinuousProfile* continuous_profile(ImageId image);
  // `callback` sees each ContinuousProfile just before the model drops it, for whatever reason.
  using ProfileEnded = std::function<void(ImageId, ContinuousProfile&)>;
  void on_continuous_profile_end(ProfileEnded callback) { profile_ended_ = std::move(callback); }

  void record_image_start(const ImageStart& start);
  std::unique_ptr<ContinuousProfile> record_image_end(const ImageEnd& end);
  // Applies mallocs and frees in a batch, so that their cache misses overlap.
  void record_heap_calls(std::span<const HeapCall> calls);
  void record_malloc(const EventContext& caller, const Allocation& allocation,
                     const RawStack& stack);
  void record_realloc_begin(const EventContext& caller, const Free& freed);
  void record_realloc_end(const EventContext& caller, bool released);
  void record_mapping(const EventContext& caller, const MappingCall& call, const RawStack& stack);
  // For the tracer's own memory in a process: it takes address space, and is nobody's.
  void record_unowned_mapping(const EventContext& caller, const MappingCall& call);
  void record_discard(const EventContext& caller, AddressRange range, uint64_t began_ns);
  void record_page_fault(const EventContext& caller, PageFault fault, const RawStack& stack);
  void record_generated_code(ImageId image, AddressRange range);
  void record_polled_rss(ImageId image, const Rss& rss, uint64_t growth_bytes);
  void record_rss(const EventContext& caller, const Rss& rss);
  void apply_pagemap_scan(const EventContext& caller, const PagemapScan& scan);
  void record_failure(const EventContext& caller, const AllocationFailure& failure,
                      const RawStack& stack);

  // The members that an image's events concern. None once it has ended.
  std::span<Profile::Member* const> members_of(ImageId image);

  void set_counters(ImageId image, CallCounters counters);
  // Adds losses that have no PID to every open profile.
  void record_losses(const proto::Losses& losses);
  const proto::Losses& shared_losses() const { return shared_losses_; }

  // Changes the image's facts in each capture, also after its end, but not in the agent's profile.
  void annotate(ImageId image, const std::function<void(proto::Process&)>& change);

  // The same for its member in one profile, which may have been closed by now.
  void change_member(const Profile* profile, ImageId image,
                     const std::function<void(Profile::Member&)>& change);

  // The image that runs in each watched process.
  const absl::flat_hash_map<uint32_t, ImageId>& running() const { return running_; }
  std::optional<ImageId> image_of(uint32_t pid) const;
  std::optional<uint32_t> pid_of(ImageId image) const;
  bool is_captured(ImageId image) const;
  bool is_in_scope(ImageId image) const;

 private:
  struct Image {
    uint32_t pid = 0;
    bool ended = false;
    bool in_scope = false;
    std::vector<Profile*> profiles;
    std::vector<Profile::Member*> members;  // that of `continuous` too
    std::unique_ptr<ContinuousProfile> continuous;
  };

  Image& enter(ImageId id, uint32_t pid);
  Image* find(ImageId id);
  void forget_if_unwatched(ImageId id);
  std::unique_ptr<ContinuousProfile> take_continuous_profile(ImageId id, Image& image);
  // The members that the event concerns, with their clocks set to its time.
  std::span<Profile::Member* const> route(const EventContext& caller);
  StackId stack_for(Profile::Member& member, const RawStack& stack) const {
    return member.profile->stack_for(member, {spaces_.of(member.facts.pid()), stack});
  }

  AddressSpaces spaces_;
  std::list<Profile> profiles_;
  ProfileOptions continuous_options_;
  ProfileEnded profile_ended_;
  proto::Losses shared_losses_;
  absl::flat_hash_map<ImageId, Image> images_;
  absl::flat_hash_map<uint32_t, ImageId> running_;
};

}  // namespace alloctrace::model
