#include "daemon/agent/prober.h"

#include <algorithm>

#include "base/clock.h"
#include "daemon/kernel/process.h"

namespace alloctrace::agent {
namespace {

using kernel::Heirs;

constexpr size_t kMaxWaiting = 100'000;

// A child inherits events when its fork begins, and is reported when the fork is done.
constexpr uint64_t kLongestForkNs = 1'000'000'000;

// An allocator is seen again after a rescan, and the first sighting tells how late it was.
void add_allocators(const std::vector<proto::Allocator>& found, proto::Process& process) {
  for (const proto::Allocator& allocator : found) {
    const bool known = std::ranges::any_of(process.allocators(), [&](const auto& other) {
      return other.name() == allocator.name() && other.path() == allocator.path() &&
             other.function() == allocator.function();
    });
    if (!known) *process.add_allocators() = allocator;
  }
}

}  // namespace

Prober::Prober(const kernel::Programs& programs, ProbeCatalog& catalog, ProbeKinds kinds,
               Annotate annotate)
    : programs_(programs),
      catalog_(catalog),
      kinds_(kinds),
      annotate_(std::move(annotate)),
      thread_("probes", kMaxWaiting) {}

Status Prober::open(uint32_t pid, Heirs heirs, const std::shared_ptr<const kernel::ProbeSet>& set,
                    Attachment& attachment) {
  return set->open(static_cast<pid_t>(pid), heirs).map([&](std::vector<UniqueFd> events) {
    attachment.opened.push_back(std::make_shared<Opened>(Opened{set, std::move(events)}));
  });
}

// Returns since when the process has had the probes.
Result<uint64_t> Prober::attach(uint32_t pid, const HeldCodeRef& code) {
  const Process& target = processes_[pid];
  if (const auto found = target.attachments.find(code); found != target.attachments.end()) {
    return found->second.since_ns;
  }
  const auto set = catalog_.set_for(code, kinds_);
  if (!set) return fail(set.error());
  const auto attach_to = [&](uint32_t to_pid, Process& process) -> Result<uint64_t> {
    Attachment attachment;
    Status opened = open(to_pid, process.heirs, *set, attachment);
    if (opened && (*set)->heirs_need_own_events()) {
      opened = open(to_pid, Heirs::kNone, *set, attachment);
    }
    if (!opened) return fail(opened.error());
    attachment.since_ns = attachment.own_since_ns = monotonic_ns();
    return (process.attachments[code] = attachment).since_ns;
  };
  auto since_ns = attach_to(pid, processes_[pid]);

  // Its relatives may start the same program again, and their children should not be late too.
  for (auto& [other_pid, other] : processes_) {
    if (other.heirs == Heirs::kThreadsAndChildren && !other.attachments.contains(code)) {
      static_cast<void>(attach_to(other_pid, other));
    }
  }
  return since_ns;
}

void Prober::inherit(uint32_t parent_pid, uint32_t pid, uint64_t time_ns) {
  Process child{Heirs::kThreadsAndChildren};
  if (const auto parent = processes_.find(parent_pid); parent != processes_.end()) {
    child.attachments = parent->second.attachments;
  }
  // A child that has already ended cannot be given events, and needs none.
  std::erase_if(child.attachments,
                [&](const auto& entry) { return entry.second.since_ns > time_ns; });
  for (auto& [code, attachment] : child.attachments) {
    const auto set = attachment.opened.front()->set;
    if (attachment.since_ns + kLongestForkNs > time_ns) {
      static_cast<void>(open(pid, child.heirs, set, attachment));
    }
    if (!set->heirs_need_own_events()) continue;
    static_cast<void>(open(pid, Heirs::kNone, set, attachment));
    // Born to a parent that had no events of its own yet, it may have lost its probes for a time.
    const bool at_risk = time_ns < attachment.own_since_ns;
    attachment.own_since_ns = monotonic_ns();
    if (at_risk) attachment.since_ns = attachment.own_since_ns;
  }
  processes_[pid] = std::move(child);
}

void Prober::examine(const Sighting& sighting) {
  std::vector<proto::Allocator> found;
  for (const model::CodeRef& code : sighting.code) {
    ProbePlan plan = catalog_.plan(*held(code), kinds_);
    const Result<uint64_t> since_ns =
        plan.probes.empty() ? Result<uint64_t>(0) : attach(sighting.pid, held(code));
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
  if (found.empty() || !annotate_) return;
  annotate_(sighting.image, [found](proto::Process& process) { add_allocators(found, process); });
}

Status Prober::prepare(uint32_t pid, Heirs heirs, const std::vector<model::CodeRef>& code) {
  Status outcome;
  thread_.run([&] {
    processes_[pid].heirs = heirs;
    for (const model::CodeRef& file : code) {
      const ProbePlan plan = catalog_.plan(*held(file), kinds_);
      if (plan.probes.empty()) continue;
      // The file's own faults are told with the recording; these would be every file's.
      const auto attached = attach(pid, held(file));
      if (!attached && attached.error().kind == ErrorKind::kDenied)
        outcome = fail(attached.error());
    }
  });
  return outcome;
}

bool Prober::image_started(uint32_t origin_pid, bool by_exec, Sighting sighting) {
  return thread_.post([this, origin_pid, by_exec, seen = std::move(sighting)] {
    const auto pid = static_cast<pid_t>(seen.pid);
    if (by_exec && annotate_) {
      const auto arguments = kernel::read_arguments(pid);
      // After another exec they would be the next program's.
      if (const auto now = programs_.find_process(pid); now && now->image == seen.image) {
        annotate_(seen.image, [arguments](proto::Process& process) {
          process.mutable_arguments()->Assign(arguments.begin(), arguments.end());
        });
      }
    }
    if (origin_pid != seen.pid) inherit(origin_pid, seen.pid, seen.time_ns);
    examine(seen);
  });
}

bool Prober::code_mapped(Sighting sighting) {
  return thread_.post([this, seen = std::move(sighting)] { examine(seen); });
}

void Prober::release(uint32_t pid) {
  const auto forget = [this, pid] { processes_.erase(pid); };
  if (!thread_.post(forget)) thread_.run(forget);
}

void Prober::await_idle() {
  thread_.run([] {});
}

}  // namespace alloctrace::agent
