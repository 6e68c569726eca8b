#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "os/ranked_threads.h"
#include "os/seccomp_filters.h"
#include "os/stopped_thread.h"

namespace alloctrace::os {

// The name of the thread that stops a process, as it takes the first thread and then from there on.
// The first tells BPF to have the process's allocator probes taken out (see abi/holds.h).
inline constexpr const char* kArrivingInjector = "hook-installer";
inline constexpr const char* kInjector = "alloctrace-hook";

// Another process while one of its threads is stopped, and can be made to call the kernel; and then
// while all are. Each call waits twice for that thread to get a CPU, so the others run meanwhile.
// Errors' messages are clauses about "it".
class StoppedProcess {
 public:
  struct Steps {
    std::function<Status()> look;  // nobody else can change its hooks from then on
    std::function<Status(StoppedProcess&)> make_calls;  // may be empty
    std::function<Status(StoppedProcess&)> while_all_are_stopped;
  };

  static constexpr size_t kSpareCodeBytes = 128;

  // `spare_code` has so many bytes, and is never run or read by the program. The
  // steps run on a thread of their own; all but the last may run several times.
  static Status run(pid_t pid, const ProcessMemory& memory, RuntimeAddress spare_code,
                    const Steps& steps);

  std::vector<StoppedThread>& threads() { return threads_; }

  // An error if any thread's seccomp filter would not let the call through.
  Status check_every_thread_may(const std::vector<SystemCall>& calls, std::string_view names);

  // A call that the filter would not let through is not made. `name` is for messages.
  Result<uint64_t> call(std::string_view name, const SystemCall& call);
  // For a call that stores an int through its second argument.
  Result<int> call_for_int(std::string_view name, SystemCall call);

  // Has the process map a new memfd, whose size is sealed, and returns our descriptor of it. The
  // process keeps none. `place` may start at 0; otherwise the mapping replaces what is there.
  struct NewFile {
    std::string_view name;
    uint64_t bytes = 0;
    std::string_view content;
  };
  struct SharedFile {
    UniqueFd file;
    RuntimeAddress address;
  };
  Result<SharedFile> map_new_file(const NewFile& file, AddressRange place, int protection,
                                  int sharing);

 private:
  // What one attempt tells the next.
  struct History {
    size_t attempts = 0;
    std::map<pid_t, size_t> lateness;  // how often each thread was late
  };

  StoppedProcess(pid_t pid, const ProcessMemory& memory, RuntimeAddress code, History& history)
      : pid_(pid), memory_(memory), code_(code), history_(history) {}

  Status try_once(const Steps& steps);
  Status begin_tracing(pid_t first);
  Status stop_first(pid_t thread);
  Status make_calls(const Steps& steps, pid_t thread);
  Status stop_all(const std::vector<RankedThread>& ranked, Status outcome);
  void interrupt(pid_t thread, Status& outcome);
  Status seize(pid_t thread);
  void take(pid_t thread, int stop);
  void poll_stops();
  Status await_stops();
  bool has_rival() const;
  Status begin_calls();
  Result<uint64_t> call(std::string_view name, const SystemCall& call, int descriptor);
  Result<UniqueFd> open_memfd(int descriptor, const NewFile& wanted) const;

  const pid_t pid_;
  const ProcessMemory& memory_;
  const RuntimeAddress code_;
  History& history_;
  uint64_t nonce_ = 0;
  bool has_missed_nonce_ = false;
  std::set<pid_t> seized_;
  std::set<pid_t> interrupted_;
  std::vector<pid_t> stopping_;
  std::vector<StoppedThread> threads_;
  bool may_read_filters_ = may_read_seccomp_filters();
  size_t caller_ = 0;                   // in `threads_`
  std::vector<SeccompFilter> filters_;  // the caller's
};

}  // namespace alloctrace::os
