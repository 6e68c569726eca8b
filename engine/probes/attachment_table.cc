#include "engine/probes/attachment_table.h"

#include <algorithm>

#include "base/clock.h"

namespace alloctrace::engine {
namespace {

// A child inherits events when its fork begins, and is reported when the fork is done.
constexpr uint64_t kLongestForkNs = 1'000'000'000;

}  // namespace

std::optional<uint64_t> AttachmentTable::attached_since(uint32_t pid,
                                                        const FileProbesRef& probes) const {
  const auto process = processes_.find(pid);
  if (process == processes_.end() || !process->second.contains(probes)) return std::nullopt;
  const Attachment& attachment = process->second.at(probes);
  return attachment.former_since_ns.value_or(attachment.since_ns);
}

std::vector<FileProbesRef> AttachmentTable::probes_in(uint32_t pid) const {
  std::vector<FileProbesRef> all;
  if (const auto process = processes_.find(pid); process != processes_.end()) {
    for (const auto& [probes, attachment] : process->second) all.push_back(probes);
  }
  return all;
}

uint32_t AttachmentTable::marks_of(uint32_t pid) const {
  uint32_t marks = 0;
  if (const auto process = processes_.find(pid); process != processes_.end()) {
    for (const auto& [probes, attachment] : process->second)
      marks |= attachment.inherit == InheritMode::kThreadsAndChildren ? MARK_INHERITED : MARK_OWN;
  }
  return marks;
}

Status AttachmentTable::open(uint32_t pid, const FileProbesRef& probes, InheritMode inherit,
                             Attachment& attachment) {
  return probes->set->open(static_cast<pid_t>(pid), inherit).map([&](std::vector<UniqueFd> fds) {
    attachment.events.push_back(std::make_shared<Events>(Events{probes, std::move(fds)}));
  });
}

Result<AttachmentTable::Attachment> AttachmentTable::open_anew(uint32_t pid,
                                                               const FileProbesRef& probes,
                                                               InheritMode inherit) {
  Attachment attachment{inherit};
  Status opened = open(pid, probes, inherit, attachment);
  if (opened && probes->set->children_need_own_events())
    opened = open(pid, probes, InheritMode::kNone, attachment);
  if (!opened) return fail(opened.error());
  attachment.since_ns = attachment.own_since_ns = monotonic_ns();
  return attachment;
}

Result<uint64_t> AttachmentTable::attach(uint32_t pid, const FileProbesRef& probes,
                                         InheritMode inherit) {
  return open_anew(pid, probes, inherit).map([&](const Attachment& attachment) {
    return (processes_[pid][probes] = attachment).since_ns;
  });
}

// A child that has already ended cannot be given events, and needs none.
void AttachmentTable::record_fork(uint32_t parent_pid, uint32_t pid, uint64_t time_ns) {
  processes_.erase(pid);
  const auto parent = processes_.find(parent_pid);
  if (parent == processes_.end()) return;
  for (auto [probes, attachment] : parent->second) {
    const bool has_former = !attachment.former.expired() && attachment.former_since_ns <= time_ns;
    const bool inherited = attachment.since_ns <= time_ns;
    if (attachment.inherit != InheritMode::kThreadsAndChildren || !(inherited || has_former))
      continue;
    if (attachment.since_ns + kLongestForkNs > time_ns)
      static_cast<void>(open(pid, probes, attachment.inherit, attachment));
    if (!inherited) attachment.since_ns = monotonic_ns();
    if (probes->set->children_need_own_events()) {
      static_cast<void>(open(pid, probes, InheritMode::kNone, attachment));
      // Born to a parent that had no events of its own yet, it may have lost its probes for a time.
      const bool at_risk = inherited && time_ns < attachment.own_since_ns;
      attachment.own_since_ns = monotonic_ns();
      if (at_risk) attachment.since_ns = attachment.own_since_ns;
    }
    if (inherited) {
      attachment.former_since_ns.reset();
      attachment.former.reset();
    }
    processes_[pid][probes] = attachment;
  }
}

void AttachmentTable::forget(uint32_t pid, const Filter& filter) {
  const auto process = processes_.find(pid);
  if (process == processes_.end()) return;
  std::erase_if(process->second, [&](const auto& entry) { return filter(*entry.first); });
  if (process->second.empty()) processes_.erase(process);
}

// A relative that does not take the new events keeps the old.
AttachmentTable::Retired AttachmentTable::detach(uint32_t pid, const Filter& filter) {
  const auto retired = std::make_shared<std::vector<Attachment>>();
  for (const FileProbesRef& probes : probes_in(pid)) {
    if (!filter(*probes)) continue;
    const auto leaving = retired->emplace_back(processes_[pid][probes]).events;
    for (auto& [other_pid, other] : processes_) {
      const auto theirs = other.find(probes);
      if (other_pid == pid || theirs == other.end()) continue;
      Attachment& old = theirs->second;
      if (std::ranges::find_first_of(old.events, leaving) == old.events.end()) continue;
      auto fresh = open_anew(other_pid, probes, old.inherit);
      if (!fresh && fresh.error().kind != ErrorKind::kNotFound) continue;
      if (!fresh) fresh = Attachment{old.inherit, monotonic_ns()};
      fresh->former_since_ns = old.former_since_ns.value_or(old.since_ns);
      fresh->former = retired;
      retired->push_back(std::exchange(old, *fresh));
    }
  }
  forget(pid, filter);
  return retired->empty() ? nullptr : retired;
}

}  // namespace alloctrace::engine
