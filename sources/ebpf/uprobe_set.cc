#include "sources/ebpf/uprobe_set.h"

#include <bpf/bpf.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <thread>

#include "os/process.h"

namespace alloctrace::ebpf {
namespace {

using engine::Probe;

// An inherited event whose samples would hold its count is tied to its task. Older kernels refuse
// the combination.
void pin_to_task(perf_event_attr& attributes) {
  attributes.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
}

bool kernel_pins_events() {
  perf_event_attr attributes{.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY};
  set_inheritance(attributes, InheritMode::kThreads);
  pin_to_task(attributes);
  return static_cast<bool>(open_perf_event(attributes, 0, -1));
}

template <class Predicate>
std::vector<Probe> those(std::span<const Probe> probes, Predicate wanted) {
  std::vector<Probe> chosen;
  std::ranges::copy_if(probes, std::back_inserter(chosen), wanted);
  return chosen;
}

bool ends_something(const Probe& probe) {
  return probe.site.role == ROLE_FREE || probe.site.role == ROLE_RETURN ||
         probe.site.role == ROLE_SAMPLED_FREE;
}

}  // namespace

Result<std::unique_ptr<engine::ProbeSet>> UprobeSet::create(const Programs& programs,
                                                            Tracefs& tracefs, int file_fd,
                                                            std::span<const Probe> probes,
                                                            engine::Subscription span) {
  std::unique_ptr<UprobeSet> set(new UprobeSet(programs, tracefs));
  set->span_ = std::move(span);
  set->pins_events_ = kernel_pins_events();
  // Breakpoints go into a running process one by one. In this order no allocation is seen whose
  // return or whose free could still be missed.
  Status added = set->add_events(file_fd, those(probes, ends_something), false);
  if (added)
    added = set->add_events(file_fd, those(probes, std::mem_fn(&Probe::has_return_probe)), true);
  if (added) added = set->add_events(file_fd, those(probes, std::not_fn(ends_something)), false);
  if (!added) return fail(added.error());
  return set;
}

UprobeSet::~UprobeSet() {
  for (Event& event : events_) {
    event.link.reset();
    event.holder.reset();
    tracefs_.remove(event.definition);
  }
  for (const uint64_t key : site_keys_) programs_.remove_site(key);
}

// Taking an event down waits for the kernel's readers, so there are as few as possible: a second
// is needed only for probes that probe_key() cannot tell apart.
Status UprobeSet::add_events(int file_fd, std::vector<Probe> probes, bool on_return) {
  while (!probes.empty()) {
    std::set<uint64_t> taken;
    std::vector<Probe> chosen;
    std::vector<Probe> postponed;
    std::vector<Tracefs::Place> places;
    for (const Probe& probe : probes) {
      const bool fits = on_return || taken.insert(probe_key(0, probe.offset.value)).second;
      (fits ? chosen : postponed).push_back(probe);
      if (fits) places.push_back({probe.offset, probe.semaphore});
    }
    probes = std::move(postponed);

    const auto definition = tracefs_.define(file_fd, places, on_return);
    if (!definition) return fail(definition.error());
    Event& event = events_.emplace_back(Event{*definition});
    if (Status attached = attach_program(event, on_return); !attached) return attached;
    if (on_return) continue;
    for (const Probe& probe : chosen) {
      site_keys_.push_back(probe_key(definition->number, probe.offset.value));
      Status added = programs_.add_site(site_keys_.back(), probe.site);
      if (added && probe.sampler) added = programs_.add_site(site_keys_.back(), *probe.sampler);
      if (!added) return added;
    }
  }
  return {};
}

// A program is attached through one perf event and then serves all. That one must put breakpoints
// nowhere, so it waits for an exec, on a thread that ends at once.
Status UprobeSet::attach_program(Event& event, bool on_return) {
  perf_event_attr waiting = attributes(event, InheritMode::kNone);
  waiting.enable_on_exec = 1;
  const auto program = programs_.probe_program_fd();
  if (!program) return fail(program.error());
  int error = 0;
  std::thread([&] {
    event.holder = open_perf_event(waiting, 0, -1);
    bpf_link_create_opts options{.sz = sizeof options};
    options.perf_event.bpf_cookie = on_return ? 0 : event.definition.number;
    if (event.holder) {
      event.link.reset(bpf_link_create(*program, event.holder.get(), BPF_PERF_EVENT, &options));
    }
    error = errno;
  }).join();
  if (!event.link) return fail(system_error(error, "cannot attach to a probe"));
  return {};
}

// The events stay disabled: the program runs anyway, and a context switch has nothing to schedule.
perf_event_attr UprobeSet::attributes(const Event& event, InheritMode inherit) const {
  perf_event_attr attributes{.type = PERF_TYPE_TRACEPOINT, .config = event.definition.trace_id};
  attributes.disabled = 1;
  set_inheritance(attributes, inherit);
  if (pins_events_) pin_to_task(attributes);
  return attributes;
}

// An event keeps the breakpoints in for as long as its thread lives, so each thread gets one.
Result<std::vector<UniqueFd>> UprobeSet::open(pid_t pid, InheritMode inherit) const {
  std::vector<UniqueFd> opened;
  const Status outcome = os::for_each_thread(pid, [&](pid_t thread) -> Status {
    for (const Event& event : events_) {
      if (!opened.emplace_back(open_perf_event(attributes(event, inherit), thread, -1))) {
        return fail_errno("cannot put probes into process {}", pid);
      }
    }
    return {};
  });
  if (!outcome) return fail(outcome.error());
  return opened;
}

// An event that waits for an exec only joins the filter. The first ordinary one then has the
// kernel apply the whole filter.
std::vector<UniqueFd> UprobeSet::open_step(size_t step, std::span<const pid_t> threads) const {
  const perf_event_attr applying = attributes(events_.at(step), InheritMode::kNone);
  perf_event_attr waiting = applying;
  waiting.enable_on_exec = 1;
  std::vector<UniqueFd> opened(threads.size());
  for (size_t i = 1; i < threads.size(); ++i) opened[i] = open_perf_event(waiting, threads[i], -1);
  for (size_t i = 0; i < threads.size(); ++i) {
    opened[i].reset();
    opened[i] = open_perf_event(applying, threads[i], -1);
    if (opened[i]) break;
  }
  return opened;
}

}  // namespace alloctrace::ebpf
