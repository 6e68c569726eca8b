#include "engine/probes/probe_manager.h"

#include <algorithm>

#include "base/clock.h"
#include "engine/probes/emulator_detection.h"
#include "os/process.h"

namespace alloctrace::engine {
namespace {

using ebpf::InheritMode;

constexpr size_t kMaxWaiting = 100'000;

// A child inherits events when its fork begins, and is reported when the fork is done.
constexpr uint64_t kLongestForkNs = 1'000'000'000;

// An allocator is seen again after a rescan, and the first sighting tells how late it was.
void add_allocators(const std::vector<proto::Allocator>& found, proto::Process& process) {
  for (const proto::Allocator& allocator : found) {
    const bool known = std::ranges::any_of(process.allocators(), [&](const auto& other) {
      return other.kind() == allocator.kind() && other.path() == allocator.path() &&
             other.function() == allocator.function();
    });
    if (!known) *process.add_allocators() = allocator;
  }
}

}  // namespace

ProbeManager::ProbeManager(const ebpf::Programs& programs, ProbeCatalog& catalog, ProbeKinds kinds,
                           Annotate annotate)
    : programs_(programs),
      catalog_(catalog),
      kinds_(kinds),
      annotate_(std::move(annotate)),
      thread_("probes", kMaxWaiting) {}

Status ProbeManager::open(uint32_t pid, InheritMode heirs,
                          const std::shared_ptr<const ebpf::ProbeSet>& set,
                          Attachment& attachment) {
  return set->open(static_cast<pid_t>(pid), heirs).map([&](std::vector<UniqueFd> events) {
    attachment.opened.push_back(std::make_shared<Opened>(Opened{set, std::move(events)}));
    auto& carried = processes_[pid].carried;
    std::erase_if(carried, [](const auto& opened) { return opened.expired(); });
    carried.push_back(attachment.opened.back());
  });
}

Result<ProbeManager::Attachment> ProbeManager::open_anew(
    uint32_t pid, InheritMode heirs, const std::shared_ptr<const ebpf::ProbeSet>& set) {
  Attachment attachment;
  Status opened = open(pid, heirs, set, attachment);
  if (opened && set->heirs_need_own_events())
    opened = open(pid, InheritMode::kNone, set, attachment);
  if (!opened) return fail(opened.error());
  attachment.since_ns = attachment.own_since_ns = monotonic_ns();
  return attachment;
}

std::optional<ProbeKinds> ProbeManager::call_probes_for(const Process& process) const {
  const HeapWish& wish = process.wish;
  if (!wish.sampler || wish.every_call || (wish.calls_without_sampler && !process.has_sampler)) {
    return kinds_;
  }
  return kinds_ == ProbeKinds::kHeap ? std::nullopt : std::optional(ProbeKinds::kWrappers);
}

// Returns since when the process has had the probes.
Result<uint64_t> ProbeManager::attach(uint32_t pid, const Subject& subject) {
  Process& target = processes_[pid];
  if (target.barred) return fail(ErrorKind::kDenied, "only root may probe a privileged program");
  if (!target.emulator_problem.empty())
    return fail(ErrorKind::kUnsupported, "{}", target.emulator_problem);
  if (const auto found = target.attachments.find(subject); found != target.attachments.end()) {
    return found->second.former_since_ns.value_or(found->second.since_ns);
  }
  if (target.may_link) {
    if (auto links = catalog_.link(*subject.first, subject.second, static_cast<pid_t>(pid))) {
      Attachment& attachment = target.attachments[subject];
      attachment.links = std::make_shared<std::vector<UniqueFd>>(std::move(*links));
      return attachment.since_ns = monotonic_ns();
    }
  }
  const auto set = catalog_.set_for(subject.first, subject.second);
  if (!set) return fail(set.error());
  const auto attach_to = [&](uint32_t to_pid, Process& process) -> Result<uint64_t> {
    return open_anew(to_pid, process.heirs, *set).map([&](const Attachment& attachment) {
      return (process.attachments[subject] = attachment).since_ns;
    });
  };
  auto since_ns = attach_to(pid, processes_[pid]);

  // Its relatives may start the same program again, and their children should not be late too.
  for (auto& [other_pid, other] : processes_) {
    const bool wanted = subject.second == ProbeKinds::kSampler
                            ? other.wish.sampler
                            : subject.second == call_probes_for(other);
    if (wanted && other.heirs == InheritMode::kThreadsAndChildren && !other.barred &&
        other.emulator_problem.empty() && !other.attachments.contains(subject)) {
      static_cast<void>(attach_to(other_pid, other));
    }
  }
  return since_ns;
}

// Trace events go in before the links come out.
void ProbeManager::replace_links(uint32_t pid, bool without_gap) {
  auto& attachments = processes_[pid].attachments;
  for (const auto& [subject, linked] : std::map(attachments)) {
    if (!linked.links) continue;
    attachments.erase(subject);
    if (!attach(pid, subject)) {
      attachments[subject] = linked;
    } else if (without_gap) {
      attachments[subject].since_ns = linked.since_ns;
    }
  }
}

// An inherited event leaves a process only when it is closed for all, so the relatives that share
// it are given their own first. Those that do not take the new ones keep the old.
void ProbeManager::withdraw(uint32_t pid) {
  processes_[pid].attachments.clear();
  std::vector<std::shared_ptr<const Opened>> shared;
  for (const auto& opened : std::exchange(processes_[pid].carried, {})) {
    if (!opened.expired()) shared.push_back(opened.lock());
  }
  std::vector<Attachment> replaced;
  for (auto& [other_pid, other] : processes_) {
    for (auto& [subject, theirs] : other.attachments) {
      if (std::ranges::find_first_of(theirs.opened, shared) == theirs.opened.end()) continue;
      auto fresh = open_anew(other_pid, other.heirs, theirs.opened.front()->set);
      if (fresh) fresh->former_since_ns = theirs.former_since_ns.value_or(theirs.since_ns);
      if (fresh || fresh.error().kind == ErrorKind::kNotFound)
        replaced.push_back(std::exchange(theirs, fresh.value_or(Attachment())));
    }
    std::erase_if(other.attachments, [](const auto& entry) { return entry.second.since_ns == 0; });
  }
}

void ProbeManager::inherit(uint32_t parent_pid, uint32_t pid, uint64_t time_ns) {
  Process& child = processes_[pid] = Process{InheritMode::kThreadsAndChildren};
  if (const auto parent = processes_.find(parent_pid); parent != processes_.end()) {
    child.wish = parent->second.wish;
    child.attachments = parent->second.attachments;
    child.carried = parent->second.carried;
  }
  // A child that has already ended cannot be given events, and needs none.
  std::erase_if(child.attachments,
                [&](const auto& entry) { return entry.second.since_ns > time_ns; });
  for (auto& [subject, attachment] : child.attachments) {
    const auto set = attachment.opened.front()->set;
    attachment.former_since_ns.reset();
    if (attachment.since_ns + kLongestForkNs > time_ns) {
      static_cast<void>(open(pid, child.heirs, set, attachment));
    }
    if (!set->heirs_need_own_events()) continue;
    static_cast<void>(open(pid, InheritMode::kNone, set, attachment));
    // Born to a parent that had no events of its own yet, it may have lost its probes for a time.
    const bool at_risk = time_ns < attachment.own_since_ns;
    attachment.own_since_ns = monotonic_ns();
    if (at_risk) attachment.since_ns = attachment.own_since_ns;
  }
}

// A file's own faults are told with its allocators. The result is one that would be every file's.
Status ProbeManager::cover(const ModuleLoadEvent& sighting, ProbeKinds kinds,
                           std::vector<proto::Allocator>& found) {
  Status outcome;
  for (const model::CodeRef& code : sighting.code) {
    ProbePlan plan = catalog_.plan(*held(code), kinds);
    const Result<uint64_t> since_ns =
        plan.probes.empty() ? Result<uint64_t>(0) : attach(sighting.pid, {held(code), kinds});
    if (!since_ns && since_ns.error().kind == ErrorKind::kDenied) outcome = fail(since_ns.error());
    for (proto::Allocator& allocator : plan.allocators) {
      if (allocator.covered() && !since_ns) {
        allocator.set_covered(false);
        allocator.set_problem(since_ns.error().kind == ErrorKind::kNotFound
                                  ? "the process ended before its probes were in"
                                  : since_ns.error().message);
      } else if (allocator.covered() && *since_ns > sighting.time_ns) {
        allocator.set_late_ns(*since_ns - sighting.time_ns);
      }
      found.push_back(std::move(allocator));
    }
  }
  return outcome;
}

// Takes out the allocator probes that went in before the sampler was met.
void ProbeManager::adopt_sampler(uint32_t pid) {
  Process& process = processes_[pid];
  process.has_sampler = true;
  const std::optional<ProbeKinds> wanted = call_probes_for(process);
  if (wanted == kinds_) return;
  for (const auto& [subject, attachment] : std::map(process.attachments)) {
    if (subject.second != kinds_) continue;
    if (wanted && !catalog_.plan(*subject.first, *wanted).probes.empty()) {
      static_cast<void>(attach(pid, {subject.first, *wanted}));
    }
    process.attachments.erase(subject);
  }
}

Status ProbeManager::cover_all(const ModuleLoadEvent& sighting,
                               std::vector<proto::Allocator>& found) {
  Process& process = processes_[sighting.pid];
  if (std::string problem = emulator_problem(sighting.code); !problem.empty()) {
    process.emulator_problem = std::move(problem);
    withdraw(sighting.pid);
  }
  Status outcome;
  if (process.wish.sampler) outcome = cover(sighting, ProbeKinds::kSampler, found);
  if (std::ranges::any_of(found, &proto::Allocator::covered)) adopt_sampler(sighting.pid);
  const std::optional<ProbeKinds> kinds = call_probes_for(process);
  if (kinds == kinds_) return cover(sighting, kinds_, found).and_then([&] { return outcome; });

  std::vector<proto::Allocator> of_wrappers;
  if (kinds && outcome) outcome = cover(sighting, *kinds, of_wrappers);
  // The model leaves out those that a sampler turns out to stand in front of.
  for (const model::CodeRef& code : sighting.code) {
    for (proto::Allocator& allocator : catalog_.plan(*held(code), kinds_).allocators) {
      if (allocator.covered()) allocator.set_problem("the process has not loaded the sampler");
      allocator.set_covered(false);
      found.push_back(std::move(allocator));
    }
  }
  return outcome;
}

void ProbeManager::examine(const ModuleLoadEvent& sighting) {
  std::vector<proto::Allocator> found;
  static_cast<void>(cover_all(sighting, found));
  if (found.empty() || !annotate_) return;
  annotate_(sighting.image, [found](proto::Process& process) { add_allocators(found, process); });
}

Status ProbeManager::prepare(uint32_t pid, InheritMode heirs,
                             const std::vector<model::CodeRef>& code, HeapWish wish) {
  Status outcome;
  thread_.run([&] {
    Process& process = processes_[pid];
    process.heirs = heirs;
    process.barred = false;
    process.wish.every_call |= wish.every_call;
    process.wish.sampler |= wish.sampler;
    process.wish.calls_without_sampler |= wish.calls_without_sampler;
    std::vector<proto::Allocator> found;
    process.may_link = heirs == InheritMode::kThreads;
    outcome = cover_all({.pid = pid, .code = code}, found);
    process.may_link = false;
  });
  return outcome;
}

bool ProbeManager::image_started(uint32_t origin_pid, Start start, ModuleLoadEvent sighting) {
  return thread_.post([this, origin_pid, start, seen = std::move(sighting)] {
    const auto pid = static_cast<pid_t>(seen.pid);
    const bool privileged = start == Start::kPrivilegedExec || start == Start::kBarredExec;
    if (start != Start::kFork && annotate_) {
      const auto arguments = os::read_arguments(pid);
      const auto executable = privileged ? os::read_executable(pid) : "";
      // After another exec they would be the next program's.
      if (const auto now = programs_.find_process(pid); now && now->image == seen.image) {
        annotate_(seen.image, [arguments, executable](proto::Process& process) {
          if (process.executable().empty()) process.set_executable(executable);
          process.mutable_arguments()->Assign(arguments.begin(), arguments.end());
        });
      }
    }
    if (origin_pid != seen.pid) inherit(origin_pid, seen.pid, seen.time_ns);
    if (privileged) processes_[seen.pid].attachments.clear();
    if (start == Start::kBarredExec) processes_[seen.pid].barred = true;
    processes_[seen.pid].emulator_problem.clear();
    replace_links(seen.pid, false);  // they do not follow an exec by any but the main thread
    processes_[seen.pid].has_sampler = false;
    examine(seen);
  });
}

bool ProbeManager::code_mapped(ModuleLoadEvent sighting) {
  return thread_.post([this, seen = std::move(sighting)] { examine(seen); });
}

void ProbeManager::outgrow_links(uint32_t pid) {
  thread_.post([this, pid] {
    const auto found = processes_.find(pid);
    const bool linked = found != processes_.end() &&
                        std::ranges::any_of(found->second.attachments, [](const auto& entry) {
                          return entry.second.links != nullptr;
                        });
    if (linked && !os::read_executable(static_cast<pid_t>(pid)).empty()) replace_links(pid, true);
  });
}

void ProbeManager::release(uint32_t pid, std::function<bool()> condition) {
  const auto forget = [this, pid, holds = std::move(condition)] {
    if (!holds || holds()) processes_.erase(pid);
  };
  if (!thread_.post(forget)) thread_.run(forget);
}

void ProbeManager::await_idle() {
  thread_.run([] {});
}

}  // namespace alloctrace::engine
