#include "model/model.h"

#include <algorithm>
#include <cerrno>

namespace alloctrace::model {
namespace {

proto::Process facts_of_older(const InitialProcessState& process) {
  proto::Process facts = process.facts;
  facts.set_predates_window(true);
  if (process.rss) facts.set_start_anonymous_bytes(process.rss->anonymous_bytes);
  return facts;
}

void introduce(const InitialProcessState& process, Profile::Member& member) {
  member.counters = member.counters_before = process.counters;
  member.ledger.assume_mapped(process.extents);
  if (process.rss) member.ledger.note_rss(*process.rss);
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
  if (auto* member = profile.add_member(id, profile.options().start_ns, facts_of_older(process))) {
    introduce(process, *member);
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

std::unique_ptr<ContinuousProfile> Model::take_standing(ImageId id, Image& image) {
  if (image.standing && retired_) retired_(id, *image.standing);
  if (image.standing) std::erase(image.members, &image.standing->member());
  return std::move(image.standing);
}

void Model::adopt(ImageId id, uint64_t time_ns, const InitialProcessState& process) {
  Image& image = enter(id, process.facts.pid());
  take_standing(id, image);
  image.in_scope = true;
  image.standing = std::make_unique<ContinuousProfile>(standing_options_, shared_losses_, id,
                                                       time_ns, facts_of_older(process));
  introduce(process, *image.members.emplace_back(&image.standing->member()));
}

void Model::set_aside(ImageId id) {
  if (Image* image = find(id)) take_standing(id, *image);
}

void Model::disown(ImageId id) {
  set_aside(id);
  if (Image* image = find(id)) image->in_scope = false;
  forget_if_unwatched(id);
}

ContinuousProfile* Model::standing(ImageId id) {
  const Image* image = find(id);
  return image != nullptr ? image->standing.get() : nullptr;
}

void Model::start(const ImageStart& start) {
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
    extents = parent.ledger.extents();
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
  if (image.in_scope && (start.by_exec || origin->standing)) {
    image.standing = std::make_unique<ContinuousProfile>(standing_options_, shared_losses_,
                                                         start.image, start.time_ns, facts);
    image.members.push_back(&image.standing->member());
  }
  for (Profile::Member* member : image.members) member->ledger.assume_mapped(extents);

  // An image that an exec ended was kept for this.
  if (origin->ended) origin->in_scope = false;
  forget_if_unwatched(start.origin);
  enter(start.image, start.pid) = std::move(image);
  forget_if_unwatched(start.image);
}

std::unique_ptr<ContinuousProfile> Model::end(const ImageEnd& end) {
  Image* image = find(end.image);
  if (image == nullptr) return nullptr;
  count(end.image, end.counters);
  image->ended = true;
  if (image_of(image->pid) == end.image) running_.erase(image->pid);
  for (Profile::Member* member : image->members) {
    member->ledger.advance(end.time_ns);
    member->ledger.close(end.fate == proto::Process::FATE_KILLED || member->ledger.was_refused());
    member->facts.set_fate(end.fate);
    member->facts.set_exit_code(end.exit_code);
    member->facts.set_signal(end.signal);
  }
  std::unique_ptr<ContinuousProfile> standing = take_standing(end.image, *image);
  if (end.fate != proto::Process::FATE_REPLACED) disown(end.image);
  return standing;
}

template <class Apply>
void Model::for_each_member(const EventContext& caller, Apply apply) {
  const Image* image = find(caller.image);
  if (image == nullptr || image->ended) return;
  for (Profile::Member* member : image->members) {
    member->ledger.advance(caller.time_ns);
    apply(*member, image->pid);
  }
}

void Model::begin_resize(const EventContext& caller, const Release& release) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t) {
    if (member.takes(release.block)) member.ledger.begin_resize(caller.thread, release);
  });
}

void Model::end_resize(const EventContext& caller, bool released) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t) {
    if (member.takes_heap) member.ledger.end_resize(caller.thread, released);
  });
}

void Model::remap(const EventContext& caller, const Remapping& remapping, const RawStack& stack) {
  if (ContinuousProfile* kept =
          remapping.old_bytes > remapping.bytes ? standing(caller.image) : nullptr) {
    kept->note_release(caller.time_ns, remapping.old_bytes - remapping.bytes, shared_losses_);
  }
  for_each_member(caller, [&](Profile::Member& member, uint32_t pid) {
    member.profile->remap(member, remapping, {spaces_.of(pid), stack});
  });
}

void Model::discard(const EventContext& caller, AddressRange range, uint64_t began_ns) {
  for_each_member(
      caller, [&](Profile::Member& member, uint32_t) { member.ledger.discard(range, began_ns); });
}

void Model::touch(const EventContext& caller, RuntimeAddress address, const RawStack& stack) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t pid) {
    member.profile->touch(member, address, {spaces_.of(pid), stack});
  });
}

void Model::note_rss(const EventContext& caller, const Rss& rss) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t) { member.ledger.note_rss(rss); });
}

void Model::confirm(const EventContext& caller, const PagemapScan& survey) {
  for_each_member(caller,
                  [&](Profile::Member& member, uint32_t) { member.ledger.confirm(survey); });
}

void Model::refuse(const EventContext& caller, const AllocationFailure& refusal,
                   const RawStack& stack) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t pid) {
    member.profile->refuse(member, refusal, {spaces_.of(pid), stack});
  });
  if (!means_shortage(refusal.error_number)) return;
  if (ContinuousProfile* kept = standing(caller.image)) kept->note_shortage(caller.time_ns);
}

void Model::count(ImageId id, CallCounters counters) {
  const Image* image = find(id);
  if (image == nullptr || image->ended) return;
  for (Profile::Member* member : image->members) member->counters = counters;
}

void Model::lose(const proto::Losses& losses) {
  shared_losses_.set_events(shared_losses_.events() + losses.events());
  shared_losses_.set_processes(shared_losses_.processes() + losses.processes());
  shared_losses_.set_side_band_records(shared_losses_.side_band_records() +
                                       losses.side_band_records());
}

void Model::annotate(ImageId id, const std::function<void(proto::Process&)>& change) {
  const Image* image = find(id);
  if (image == nullptr) return;
  for (Profile::Member* member : image->members) {
    if (image->standing && member == &image->standing->member()) continue;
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
