#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/event_source.h"
#include "engine/module_cache.h"
#include "sources/ebpf/event_ring.h"
#include "sources/ebpf/page_fault_hook.h"
#include "sources/ebpf/perf_rings.h"
#include "sources/ebpf/programs.h"

namespace alloctrace::ebpf {

// Empties the kernel's rings on a thread of its own, opens newly mapped files, and queues the lot
// in order of time. The queue is what lets ingest wait for an unwind table without loss; when it
// is full the rings fill, and the kernel counts what it drops.
class Reader {
 public:
  static Result<std::unique_ptr<Reader>> start(Programs& programs, PerfRings& perf_rings,
                                               PageFaultHook& page_faults, uint64_t ring_bytes);
  ~Reader();

  // For the ingest thread. Waits for a batch; nothing once stop() has been called.
  std::optional<engine::Batch> take();
  void stop();

  // `command` runs on the ingest thread, after every event that has been sent by now.
  void post(std::function<void()> command);

  // Returns when no event that is sent from then on can come before a command posted so far.
  void fence();

  // Adds the process's present threads and code, from /proc, as task events.
  void scan(uint32_t pid);

  // While the whole host is watched: only records of scanned processes and their descendants
  // are passed on, until they are forgotten.
  void keep_to_scanned_processes() { filtering_ = true; }
  void forget(uint32_t pid);

  using Pace = engine::Pace;
  void set_pace(Pace pace);

  engine::ModuleCache& modules() { return modules_; }
  uint64_t files_opened() const { return modules_.files_opened(); }
  uint64_t bytes_passed() const { return bytes_passed_; }  // to ingest, since the start

 private:
  Reader(Programs& programs, PerfRings& perf_rings, PageFaultHook& page_faults, EventRing ring);

  void wake() const;
  Status listen_to(const std::vector<int>& fds) const;
  void await_work();
  void serve();
  void gather();
  std::optional<PerfRecord> follow_new_cpus();
  model::CodeMapping resolve(uint32_t pid, const os::MappedCode& found, uint64_t time_ns);
  void drain_perf_rings();
  void set_followed(uint32_t pid, bool followed);
  bool is_followed(uint32_t pid) const { return pid < followed_.size() && followed_[pid]; }
  bool concerns_us(const PerfRecord& record);
  void scan_now(uint32_t pid, std::optional<uint64_t> backdated_ns);
  void queue(engine::Batch batch);

  Programs& programs_;
  PerfRings& perf_rings_;
  PageFaultHook& page_faults_;
  EventRing ring_;
  engine::ModuleCache modules_;
  UniqueFd epoll_;
  UniqueFd wake_;
  UniqueFd mount_table_;
  uint64_t cpus_checked_ns_ = 0;
  std::map<uint32_t, uint64_t> to_rescan_;    // by PID: since when records were lost
  std::vector<engine::TaskEvent> held_back_;  // newer than what the BPF ring has yielded
  std::atomic<Pace> pace_ = Pace::kIdle;
  std::atomic<bool> filtering_ = false;
  std::vector<bool> followed_;  // by PID
  std::atomic<bool> stopping_ = false;
  std::atomic<uint64_t> bytes_passed_ = 0;
  uint64_t new_code_ns_ = 0;       // when a file was last opened
  uint64_t routine_until_ns_ = 0;  // work that comes before this is taken for more of the same

  std::mutex mutex_;
  std::condition_variable queue_changed_;
  std::deque<engine::Batch> batches_;
  size_t queued_bytes_ = 0;
  std::vector<std::function<void()>> commands_;
  uint64_t commands_posted_ = 0;
  uint64_t commands_queued_ = 0;
  std::vector<uint32_t> scans_;
  std::vector<uint32_t> forgotten_;

  std::thread thread_;
};

}  // namespace alloctrace::ebpf
