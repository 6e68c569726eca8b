#include "model/model.h"

#include <algorithm>

namespace alloctrace::model {
namespace {

proto::Process facts_of_running(const InitialProcessState& process) {
  proto::Process facts = process.facts;
  facts.set_predates_window(true);
  if (process.rss) facts.set_start_anonymous_bytes(process.rss->anonymous_bytes);
  return facts;
}

void set_initial_state(const InitialProcessState& process, Profile::Member& member) {
  member.counters = member.counters_before = process.counters;
  member.tracker.assume_mapped(process.extents, proto::OutsideHeap::KIND_OLDER);
  member.tracker.set_older_memory(process.extents, process.start_ns);
  if (process.rss) member.tracker.record_rss(*process.rss);
}

}  // namespace

Model::Image& Model::enter(ImageId id, uint32_t pid) {
  Image& image = images_[id];
  image.pid = pid;
  running_[pid] = id;
  return image;
}

Model::Image* Model::find(ImageId id) {
  const auto found = images_.find(id);
  return found == images_.end() ? nullptr : &found->second;
}

void Model::forget_if_unwatched(ImageId id) {
  const Image* image = find(id);
  if (image == nullptr || !image->profiles.empty() || image->in_scope) return;
  if (image_of(image->pid) == id) running_.erase(image->pid);
  images_.erase(id);
}

Profile& Model::open_profile(const ProfileOptions& options) {
  return profiles_.emplace_back(options, shared_losses_);
}

void Model::watch(Profile& profile, ImageId id, const InitialProcessState& process) {
  watch_successors(profile, id, process.facts.pid());
  if (auto* member = profile.add_member(id, std::max(profile.options().start_ns, process.start_ns),
                                        facts_of_running(process))) {
    set_initial_state(process, *member);
    images_[id].members.push_back(member);
  }
}

void Model::watch_successors(Profile& profile, ImageId image, uint32_t pid) {
  enter(image, pid).profiles.push_back(&profile);
}

Snapshot Model::snapshot(Profile& profile, uint64_t time_ns) {
  Snapshot snapshot;
  profile.write(time_ns, shared_losses_, {}, snapshot);
  return snapshot;
}

std::vector<uint32_t> Model::close_profile(Profile& profile) {
  std::vector<ImageId> left;
  std::vector<uint32_t> uncaptured;
  for (auto& [id, image] : images_) {
    if (std::erase(image.profiles, &profile) == 0) continue;
    std::erase_if(image.members, [&](const auto* member) { return member->profile == &profile; });
    left.push_back(id);
    if (image.profiles.empty() && !image.ended) uncaptured.push_back(image.pid);
  }
  for (const ImageId id : left) forget_if_unwatched(id);
  profiles_.remove_if([&](const Profile& candidate) { return &candidate == &profile; });
  return uncaptured;
}

std::unique_ptr<ContinuousProfile> Model::take_continuous_profile(ImageId id, Image& image) {
  if (image.continuous && profile_ended_) profile_ended_(id, *image.continuous);
  if (image.continuous) std::erase(image.members, &image.continuous->member());
  return std::move(image.continuous);
}

void Model::add_to_scope(ImageId id, uint64_t time_ns, const InitialProcessState& process) {
  Image& image = enter(id, process.facts.pid());
  take_continuous_profile(id, image);
  image.in_scope = true;
  image.continuous = std::make_unique<ContinuousProfile>(continuous_options_, shared_losses_, id,
                                                         time_ns, facts_of_running(process));
  set_initial_state(process, *image.members.emplace_back(&image.continuous->member()));
}

void Model::end_continuous_profile(ImageId id) {
  if (Image* image = find(id)) take_continuous_profile(id, *image);
}

void Model::remove_from_scope(ImageId id) {
  end_continuous_profile(id);
  if (Image* image = find(id)) image->in_scope = false;
  forget_if_unwatched(id);
}

ContinuousProfile* Model::continuous_profile(ImageId id) {
  const Image* image = find(id);
  return image != nullptr ? image->continuous.get() : nullptr;
}

void Model::record_image_start(const ImageStart& start) {
  Image* origin = find(start.origin);
  if (origin == nullptr) return;

  proto::Process facts;
  facts.set_pid(start.pid);
  facts.set_parent_pid(start.parent_pid);
  facts.set_namespace_pid(start.namespace_pid);
  facts.set_name(start.name);
  std::vector<AddressRange> extents = start.mapped_by_exec;
  if (!start.by_exec && !origin->members.empty()) {
    const Profile::Member& parent = *origin->members.front();
    facts.set_executable(parent.facts.executable());
    *facts.mutable_arguments() = parent.facts.arguments();
    extents = parent.tracker.extents();
  } else if (const CodeRef& executable = spaces_.of(start.pid).executable()) {
    facts.set_executable(executable->path);
  }

  Image image{.pid = start.pid, .in_scope = origin->in_scope};
  for (Profile* profile : origin->profiles) {
    if (start.pid != origin->pid && !profile->options().follows_children) continue;
    image.profiles.push_back(profile);
    if (auto* member = profile->add_member(start.image, start.time_ns, facts)) {
      image.members.push_back(member);
    }
  }
  if (image.in_scope && (start.by_exec || origin->continuous)) {
    image.continuous = std::make_unique<ContinuousProfile>(continuous_options_, shared_losses_,
                                                           start.image, start.time_ns, facts);
    image.members.push_back(&image.continuous->member());
  }
  const auto kind =
      start.by_exec ? proto::OutsideHeap::KIND_STATIC_DATA : proto::OutsideHeap::KIND_OLDER;
  for (Profile::Member* member : image.members) {
    member->tracker.assume_mapped(extents, kind);
    if (!start.by_exec) member->tracker.set_older_memory(extents, start.time_ns);
  }

  // An image that ended in an exec was kept only to pass its profiles on.
  if (origin->ended) origin->in_scope = false;
  forget_if_unwatched(start.origin);
  enter(start.image, start.pid) = std::move(image);
  forget_if_unwatched(start.image);
}

std::unique_ptr<ContinuousProfile> Model::record_image_end(const ImageEnd& end) {
  Image* image = find(end.image);
  if (image == nullptr) return nullptr;
  set_counters(end.image, end.counters);
  image->ended = true;
  if (image_of(image->pid) == end.image) running_.erase(image->pid);
  for (Profile::Member* member : image->members) {
    member->tracker.advance(end.time_ns);
    member->tracker.close(end.fate == proto::Process::FATE_KILLED || member->tracker.had_failure(),
                          member->facts, member->sample_bytes);
    member->facts.set_fate(end.fate);
    member->facts.set_exit_code(end.exit_code);
    member->facts.set_signal(end.signal);
  }
  std::unique_ptr<ContinuousProfile> continuous = take_continuous_profile(end.image, *image);
  if (end.fate != proto::Process::FATE_REPLACED) remove_from_scope(end.image);
  return continuous;
}

std::span<Profile::Member* const> Model::members_of(ImageId id) {
  const Image* image = find(id);
  if (image == nullptr || image->ended) return {};
  return image->members;
}

std::span<Profile::Member* const> Model::route(const EventContext& caller) {
  const auto members = members_of(caller.image);
  for (Profile::Member* member : members) member->tracker.advance(caller.time_ns);
  return members;
}

void Model::record_realloc_begin(const EventContext& caller, const Free& freed) {
  for (Profile::Member* member : route(caller)) {
    if (member->takes(freed.block)) member->tracker.record_realloc_begin(caller.thread, freed);
  }
}

void Model::record_realloc_end(const EventContext& caller, bool released) {
  for (Profile::Member* member : route(caller)) {
    if (member->takes_heap) member->tracker.record_realloc_end(caller.thread, released);
  }
}

void Model::record_mapping(const EventContext& caller, const MappingCall& call,
                           const RawStack& stack) {
  ContinuousProfile* continuous = continuous_profile(caller.image);
  if (continuous != nullptr && call.old_bytes > call.bytes) {
    continuous->record_unmap(caller.time_ns, call.old_bytes - call.bytes, shared_losses_);
  }
  for (Profile::Member* member : route(caller)) {
    if (call.bytes != 0 && member->profile->has_room(*member)) {
      member->tracker.record_mapping(
          call, stack_for(*member, stack),
          MappingSites::site_of(call, stack, spaces_.of(member->facts.pid())));
    } else {
      member->tracker.record_mapping({call.began_ns, call.old_start, call.old_bytes, call.start},
                                     0);
    }
  }
}

void Model::record_unowned_mapping(const EventContext& caller, const MappingCall& call) {
  const AddressRange extent{call.start, call.start + call.bytes};
  for (Profile::Member* member : route(caller)) {
    member->tracker.record_mapping({call.began_ns, call.old_start, call.old_bytes, call.start}, 0);
    if (call.bytes != 0) member->tracker.assume_mapped({&extent, 1});
  }
}

void Model::record_discard(const EventContext& caller, AddressRange range, uint64_t began_ns) {
  for (Profile::Member* member : route(caller)) member->tracker.record_discard(range, began_ns);
}

void Model::record_page_fault(const EventContext& caller, PageFault fault, const RawStack& stack) {
  for (Profile::Member* member : route(caller)) {
    if (!member->profile->has_room(*member)) continue;
    const auto code = spaces_.of(member->facts.pid()).locate(fault.address);
    fault.is_in_code = code && (*code->code)->kind == proto::Module::KIND_ANONYMOUS;
    member->tracker.record_page_fault(fault, stack_for(*member, stack));
  }
}

void Model::record_generated_code(ImageId image, AddressRange range) {
  for (Profile::Member* member : members_of(image)) member->tracker.record_generated_code(range);
}

void Model::record_polled_rss(ImageId image, const Rss& rss, uint64_t growth_bytes) {
  for (Profile::Member* member : members_of(image))
    member->tracker.record_polled_rss(rss, growth_bytes);
}

void Model::record_rss(const EventContext& caller, const Rss& rss) {
  for (Profile::Member* member : route(caller)) member->tracker.record_rss(rss);
}

void Model::apply_pagemap_scan(const EventContext& caller, const PagemapScan& scan) {
  for (Profile::Member* member : route(caller)) member->tracker.apply_pagemap_scan(scan);
}

void Model::record_failure(const EventContext& caller, const AllocationFailure& failure,
                           const RawStack& stack) {
  for (Profile::Member* member : route(caller)) {
    member->tracker.record_failure(failure, stack_for(*member, stack));
  }
  ContinuousProfile* continuous = continuous_profile(caller.image);
  if (continuous != nullptr && is_out_of_memory(failure.error_number)) {
    continuous->record_out_of_memory(caller.time_ns);
  }
}

void Model::set_counters(ImageId id, CallCounters counters) {
  for (Profile::Member* member : members_of(id)) member->counters = counters;
}

void Model::record_losses(const proto::Losses& losses) {
  shared_losses_.set_events(shared_losses_.events() + losses.events());
  shared_losses_.set_processes(shared_losses_.processes() + losses.processes());
  shared_losses_.set_side_band_records(shared_losses_.side_band_records() +
                                       losses.side_band_records());
}

void Model::change_member(const Profile* profile, ImageId id,
                          const std::function<void(Profile::Member&)>& change) {
  const Image* image = find(id);
  if (image == nullptr) return;
  const auto found = std::ranges::find(image->members, profile, &Profile::Member::profile);
  if (found != image->members.end()) change(**found);
}

void Model::annotate(ImageId id, const std::function<void(proto::Process&)>& change) {
  const Image* image = find(id);
  if (image == nullptr) return;
  for (Profile::Member* member : image->members) {
    if (image->continuous && member == &image->continuous->member()) continue;
    change(member->facts);
    member->profile->offer_source(*member, best_source(member->facts));
  }
}

std::optional<ImageId> Model::image_of(uint32_t pid) const {
  const auto found = running_.find(pid);
  return found == running_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<uint32_t> Model::pid_of(ImageId image) const {
  const auto found = images_.find(image);
  return found == images_.end() ? std::nullopt : std::optional(found->second.pid);
}

bool Model::is_captured(ImageId image) const {
  const auto found = images_.find(image);
  return found != images_.end() && !found->second.profiles.empty();
}

bool Model::is_in_scope(ImageId image) const {
  const auto found = images_.find(image);
  return found != images_.end() && found->second.in_scope;
}

}  // namespace alloctrace::model
