#include "daemon/model/model.h"

#include <algorithm>

namespace alloctrace::model {

Profile& Model::open_profile(uint64_t time_ns, uint64_t sample_bytes) {
  return profiles_.emplace_back(time_ns, sample_bytes, limits_);
}

Model::Image& Model::join(Profile& profile, ImageId id, uint32_t pid) {
  Image& image = images_[id];
  image.pid = pid;
  image.profiles.push_back(&profile);
  running_[pid] = id;
  return image;
}

void Model::watch(Profile& profile, ImageId id, proto::Process facts, CallCounters counters) {
  Image& image = join(profile, id, facts.pid());
  facts.set_predates_window(true);
  if (Profile::Member* member = profile.add_member(profile.start_ns(), std::move(facts))) {
    member->counters = member->counters_before = counters;
    image.members.push_back(member);
  }
}

void Model::watch_successors(Profile& profile, ImageId image, uint32_t pid) {
  join(profile, image, pid);
}

std::vector<uint32_t> Model::close_profile(Profile& profile) {
  std::vector<uint32_t> unwatched;
  for (auto next = images_.begin(); next != images_.end();) {
    const auto current = next++;
    auto& [id, image] = *current;
    std::erase(image.profiles, &profile);
    std::erase_if(image.members, [&](const auto* member) { return member->profile == &profile; });
    if (!image.profiles.empty()) continue;
    if (image_of(image.pid) == id) {
      unwatched.push_back(image.pid);
      running_.erase(image.pid);
    }
    images_.erase(current);
  }
  profiles_.remove_if([&](const Profile& candidate) { return &candidate == &profile; });
  return unwatched;
}

void Model::start(const ImageStart& start) {
  const auto origin = images_.find(start.origin);
  if (origin == images_.end()) return;

  proto::Process facts;
  facts.set_pid(start.pid);
  facts.set_parent_pid(start.parent_pid);
  facts.set_namespace_pid(start.namespace_pid);
  facts.set_name(start.name);
  if (!start.by_exec && !origin->second.members.empty()) {
    const proto::Process& parent = origin->second.members.front()->facts;
    facts.set_executable(parent.executable());
    *facts.mutable_arguments() = parent.arguments();
  } else if (const CodeRef& executable = spaces_.of(start.pid).executable()) {
    facts.set_executable(executable->path);
  }

  Image image{.pid = start.pid, .profiles = origin->second.profiles};
  for (Profile* profile : image.profiles) {
    if (auto* member = profile->add_member(start.time_ns, facts)) image.members.push_back(member);
  }
  images_[start.image] = std::move(image);
  running_[start.pid] = start.image;
}

void Model::end(const ImageEnd& end) {
  const auto found = images_.find(end.image);
  if (found == images_.end()) return;
  Image& image = found->second;
  count(end.image, end.counters);
  image.ended = true;
  if (image_of(image.pid) == end.image) running_.erase(image.pid);
  for (Profile::Member* member : image.members) {
    member->ledger.advance(end.time_ns);
    member->ledger.close();
    member->facts.set_fate(end.fate);
    member->facts.set_exit_code(end.exit_code);
    member->facts.set_signal(end.signal);
  }
}

template <class Apply>
void Model::for_each_member(const Caller& caller, Apply apply) {
  const auto found = images_.find(caller.image);
  if (found == images_.end() || found->second.ended) return;
  for (Profile::Member* member : found->second.members) {
    member->ledger.advance(caller.time_ns);
    apply(*member, found->second.pid);
  }
}

void Model::allocate(const Caller& caller, const Allocation& allocation, const RawStack& stack) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t pid) {
    member.profile->allocate(member, caller, allocation, spaces_.of(pid), stack);
  });
}

void Model::release(const Caller& caller, const Release& release) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t) {
    member.ledger.release(caller.thread, release);
  });
}

void Model::begin_resize(const Caller& caller, const Release& release) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t) {
    member.ledger.begin_resize(caller.thread, release);
  });
}

void Model::end_resize(const Caller& caller, bool released) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t) {
    member.ledger.end_resize(caller.thread, released);
  });
}

void Model::remap(const Caller& caller, const Remapping& remapping, const RawStack& stack) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t pid) {
    member.profile->remap(member, remapping, spaces_.of(pid), stack);
  });
}

void Model::refuse(const Caller& caller, const Refusal& refusal, const RawStack& stack) {
  for_each_member(caller, [&](Profile::Member& member, uint32_t pid) {
    member.profile->refuse(member, refusal, spaces_.of(pid), stack);
  });
}

void Model::count(ImageId image, CallCounters counters) {
  const auto found = images_.find(image);
  if (found == images_.end() || found->second.ended) return;
  for (Profile::Member* member : found->second.members) member->counters = counters;
}

void Model::lose(const proto::Losses& losses) {
  for (Profile& profile : profiles_) {
    proto::Losses& sum = profile.losses();
    sum.set_events(sum.events() + losses.events());
    sum.set_processes(sum.processes() + losses.processes());
    sum.set_side_band_records(sum.side_band_records() + losses.side_band_records());
  }
}

void Model::annotate(ImageId image, const std::function<void(proto::Process&)>& change) {
  const auto found = images_.find(image);
  if (found == images_.end()) return;
  for (Profile::Member* member : found->second.members) change(member->facts);
}

std::optional<ImageId> Model::image_of(uint32_t pid) const {
  const auto found = running_.find(pid);
  return found == running_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<uint32_t> Model::pid_of(ImageId image) const {
  const auto found = images_.find(image);
  return found == images_.end() ? std::nullopt : std::optional(found->second.pid);
}

}  // namespace alloctrace::model
