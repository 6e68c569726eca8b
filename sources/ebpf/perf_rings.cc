#include "sources/ebpf/perf_rings.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <ctime>

#include "os/process.h"

namespace alloctrace::ebpf {
namespace {

constexpr size_t kRingBytes = size_t{512} << 10;
constexpr size_t kLargestRecord = PATH_MAX + 256;

perf_event_attr dummy_event() {
  perf_event_attr attributes{};
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = PERF_COUNT_SW_DUMMY;
  attributes.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  attributes.sample_id_all = 1;
  attributes.use_clockid = 1;
  attributes.clockid = CLOCK_MONOTONIC;
  attributes.watermark = 1;
  attributes.wakeup_watermark = 1;
  return attributes;
}

void copy_from_ring(const std::byte* data, uint64_t position, void* to, size_t bytes) {
  const size_t offset = position % kRingBytes;
  const size_t before_wrap = std::min(bytes, kRingBytes - offset);
  std::memcpy(to, data + offset, before_wrap);
  std::memcpy(static_cast<std::byte*>(to) + before_wrap, data, bytes - before_wrap);
}

}  // namespace

Result<std::unique_ptr<PerfRings>> PerfRings::open() {
  auto rings = std::make_unique<PerfRings>();
  const auto cpus = rings->cpus_.newly_online();
  if (!cpus) return fail(cpus.error());
  for (const int cpu : *cpus) {
    if (const Status added = rings->add_ring(cpu); !added) return fail(added.error());
  }
  return rings;
}

// The owner asks for no records itself. A thread's event would hang up when that thread ends. The
// ring goes on working after its CPU has been offline.
Status PerfRings::add_ring(int cpu) {
  UniqueFd owner = open_perf_event(dummy_event(), -1, cpu);
  if (!owner) return fail_errno("cannot open a perf event on CPU {}", cpu);
  return map_shared(owner.get(), 0, kPageBytes + kRingBytes, PROT_READ | PROT_WRITE)
      .map([&](SharedPages pages) {
        rings_.push_back({cpu, std::move(owner), std::move(pages)});
      });
}

std::vector<int> PerfRings::fds() const {
  std::vector<int> fds;
  fds.reserve(rings_.size());
  for (const Ring& ring : rings_) fds.push_back(ring.owner.get());
  return fds;
}

Status PerfRings::watch_thread(pid_t thread, std::span<const Ring> rings, Watch& watch) {
  perf_event_attr attributes = dummy_event();
  attributes.mmap = attributes.mmap2 = attributes.comm = attributes.comm_exec = attributes.task = 1;
  attributes.read_format = PERF_FORMAT_LOST;
  set_inheritance(attributes, watch.inherit);
  for (const Ring& ring : rings) {
    UniqueFd event = open_perf_event(attributes, thread, ring.cpu);
    if (!event && errno == ENODEV) continue;  // offline
    if (!event || ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, ring.owner.get()) != 0) {
      return fail_errno("cannot watch thread {}", thread);
    }
    watch.sources.push_back({ring.cpu, std::move(event)});
  }
  return {};
}

Status PerfRings::watch_process(pid_t pid, std::span<const Ring> rings, Watch& watch) {
  return os::for_each_thread(pid, [&](pid_t thread) { return watch_thread(thread, rings, watch); });
}

Result<uint64_t> PerfRings::watch(pid_t pid, InheritMode inherit) {
  auto process = os::PinnedProcess::open(pid);
  if (!process) return fail(process.error());
  Watch watch{*std::move(process), inherit};
  const std::lock_guard lock(mutex_);
  return watch_process(pid, rings_, watch).map([&] {
    watches_.emplace(++last_ticket_, std::move(watch));
    return last_ticket_;
  });
}

Result<uint64_t> PerfRings::watch_host() {
  Watch watch;
  const std::lock_guard lock(mutex_);
  return watch_thread(-1, rings_, watch).map([&] {
    watches_.emplace(++last_ticket_, std::move(watch));
    return host_ticket_ = last_ticket_;
  });
}

bool PerfRings::watches_host() {
  const std::lock_guard lock(mutex_);
  return watches_.contains(host_ticket_);
}

void PerfRings::unwatch(uint64_t ticket) {
  std::unique_lock lock(mutex_);
  const auto closing = watches_.extract(ticket);
  lock.unlock();
}

// Unlike the host's, a thread's event outlasts its CPU's time offline, so it is opened only once.
Status PerfRings::follow_cpu(int cpu, std::span<const traced_process> traced) {
  const std::lock_guard lock(mutex_);
  const auto on_cpu = [cpu](const auto& part) { return part.cpu == cpu; };
  if (std::ranges::none_of(rings_, on_cpu)) {
    Status added = add_ring(cpu);
    if (!added) return added;
    added = extend_watches(rings_.back(), traced);
    if (!added) {
      for (auto& [ticket, watch] : watches_) std::erase_if(watch.sources, on_cpu);
      rings_.pop_back();
      return added;
    }
  }
  const auto host = watches_.find(host_ticket_);
  if (host == watches_.end()) return {};
  std::erase_if(host->second.sources, on_cpu);
  return watch_thread(-1, {std::ranges::find_if(rings_, on_cpu), 1}, host->second);
}

// A child has copies of only the events that its parent had at the fork. Which watch it inherited
// is not known, so its new events go with the oldest one that children inherit.
Status PerfRings::extend_watches(const Ring& ring, std::span<const traced_process> traced) {
  std::multimap<pid_t, Watch*> wanted;
  Watch* inherited = nullptr;
  for (auto& [ticket, watch] : watches_) {
    if (inherited == nullptr && watch.inherit == InheritMode::kThreadsAndChildren)
      inherited = &watch;
    if (watch.process && !watch.process->ended()) wanted.emplace(watch.process->pid(), &watch);
  }
  for (const traced_process& process : traced) {
    const auto pid = static_cast<pid_t>(process.pid);
    if (inherited != nullptr && !wanted.contains(pid)) wanted.emplace(pid, inherited);
  }
  for (const auto& [pid, watch] : wanted) {
    Status watched = watch_process(pid, {&ring, 1}, *watch);
    if (!watched && watched.error().kind != ErrorKind::kNotFound) return watched;
  }
  return {};
}

// Returns the time from which records may have been lost, if any. The kernel says so only with the
// next record that fits, which may never come, so a ring that was found full is suspect as well.
std::optional<uint64_t> PerfRings::drain_ring(Ring& ring, std::vector<PerfRecord>& records) {
  auto* control = reinterpret_cast<perf_event_mmap_page*>(ring.pages.get());
  const std::byte* data = ring.pages.get() + kPageBytes;
  const uint64_t head = __atomic_load_n(&control->data_head, __ATOMIC_ACQUIRE);
  uint64_t tail = control->data_tail;
  const bool full = head - tail > kRingBytes - kLargestRecord;
  std::optional<uint64_t> suspect_ns;
  std::vector<std::byte> bytes;
  while (tail < head) {
    perf_event_header header{};
    copy_from_ring(data, tail, &header, sizeof header);
    bytes.resize(header.size);
    copy_from_ring(data, tail, bytes.data(), bytes.size());
    tail += header.size;
    auto record = parse_perf_record(bytes);
    if (!record) continue;
    if (std::holds_alternative<RecordsLost>(record->what)) {
      if (!suspect_ns) suspect_ns = ring.latest_ns;
      continue;
    }
    ring.latest_ns = record->time_ns;
    records.push_back(std::move(*record));
  }
  __atomic_store_n(&control->data_tail, tail, __ATOMIC_RELEASE);
  if (full && !suspect_ns) suspect_ns = ring.latest_ns;
  return suspect_ns;
}

uint64_t PerfRings::count_new_losses() {
  const std::lock_guard lock(mutex_);
  uint64_t count = 0;
  for (auto& [ticket, watch] : watches_) {
    for (Source& source : watch.sources) {
      std::array<uint64_t, 2> value_and_lost{};
      if (read(source.event.get(), &value_and_lost, sizeof value_and_lost) <= 0) continue;
      count += value_and_lost[1] - std::exchange(source.lost, value_and_lost[1]);
    }
  }
  return count;
}

void PerfRings::drain(std::vector<PerfRecord>& records) {
  std::optional<uint64_t> since_ns;
  for (Ring& ring : rings_) {
    const auto suspect_ns = drain_ring(ring, records);
    if (suspect_ns && (!since_ns || *suspect_ns < *since_ns)) since_ns = suspect_ns;
  }
  if (!since_ns) return;
  if (const uint64_t count = count_new_losses(); count != 0) {
    records.push_back({*since_ns, 0, 0, RecordsLost{count}});
  }
}

}  // namespace alloctrace::ebpf
