#include "analysis/leaks/exit_scans.h"

#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "os/process.h"

namespace alloctrace::leaks {
namespace {

constexpr std::chrono::seconds kTimeToStop(30);

// The kernel has already told the thread to die. It skips its exit stop if it was exiting
// anyway, and a main thread that does so is not reported, so waitpid could wait for ever.
Status await_exit_stop(pid_t thread, std::chrono::steady_clock::time_point deadline,
                       std::map<pid_t, ThreadState>& states) {
  while (!os::is_dead_thread(thread)) {
    if (auto state = read_thread_state(thread)) {
      states[thread] = std::move(*state);
      break;
    }
    if (std::chrono::steady_clock::now() > deadline) {
      return fail(ErrorKind::kLimit, "its thread {} did not stop within {} s", thread,
                  kTimeToStop.count());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return {};
}

}  // namespace

// A child's blocks may be reachable only through those that it inherited.
void ExitScans::on_new_task(pid_t task) {
  const auto status = os::read_status(task);
  if (!status || status->pid != task) return;
  const pid_t parent = status->parent_pid;
  if (syscall(SYS_kcmp, task, parent, KCMP_VM, 0, 0) == 0) return;  // vfork
  std::vector<HeapBlock> blocks = live_blocks_(parent);
  for (HeapBlock& block : blocks) block.stack = HeapBlock::kInherited;
  Process& child = processes_[task];
  if (const auto known = processes_.find(parent); known != processes_.end()) {
    child.inherited_blocks = overlay_blocks(std::move(blocks), known->second.inherited_blocks);
    child.finished_threads = known->second.finished_threads;
  } else {
    child.inherited_blocks = overlay_blocks(std::move(blocks), {});
  }
}

void ExitScans::on_exec(pid_t pid) { processes_.erase(pid); }

// A thread that is ended by another's exec looks like one that is ended by another's exit, and
// holding it would block that exec. So only its registers are kept.
void ExitScans::on_exiting(pid_t thread, int status) {
  const auto owner = os::read_status(thread);
  auto state = read_thread_state(thread);
  if (!owner || !state) return;
  Process& process = processes_[owner->pid];
  if (process.scanned) return;
  process.exiting.insert(thread);
  process_of_exiting_[thread] = owner->pid;

  bool ends_process = WIFSIGNALED(status) || state->exit_kind == ThreadState::ExitKind::kProcess;
  if (!ends_process && state->exit_kind == ThreadState::ExitKind::kThread) {
    ends_process = std::ranges::all_of(
        os::list_threads(owner->pid), [&](pid_t other) { return process.exiting.contains(other); });
    if (!ends_process) {
      process.finished_threads[state->thread_pointer] = std::move(*state);
      return;
    }
  }
  process.stopped_threads[thread] = std::move(*state);
  if (!ends_process) return;
  scans_[owner->pid].push_back(scan(owner->pid, thread, process));
  process = {.scanned = true};
}

void ExitScans::on_let_go(pid_t pid) {
  processes_.erase(pid);
  scans_[pid].push_back(fail(ErrorKind::kUnsupported,
                             "it uses ptrace or a sanitizer, so neither it nor its children can be "
                             "stopped for a scan"));
}

void ExitScans::on_gone(pid_t task) {
  if (const auto exiting = process_of_exiting_.extract(task)) {
    const auto process = processes_.find(exiting.mapped());
    if (process != processes_.end()) process->second.exiting.erase(task);
  }
  processes_.erase(task);
}

Result<Scan> ExitScans::scan(pid_t pid, pid_t held_thread, Process& process) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeToStop;
  for (const pid_t thread : os::list_threads(pid)) {
    if (process.exiting.contains(thread)) continue;
    const Status stopped = await_exit_stop(thread, deadline, process.stopped_threads);
    if (!stopped) return fail(stopped.error());
  }
  EndedProcess ended{.held_thread = held_thread,
                     .blocks = live_blocks_(pid),
                     .inherited_blocks = std::move(process.inherited_blocks),
                     .jemalloc_memory = jemalloc_memory_(pid)};
  for (auto& [thread, state] : process.stopped_threads) ended.threads.push_back(std::move(state));
  for (auto& [pointer, state] : process.finished_threads) {
    ended.finished_threads.push_back(std::move(state));
  }
  return scan_process(std::move(ended));
}

}  // namespace alloctrace::leaks
