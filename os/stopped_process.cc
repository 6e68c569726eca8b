#include "os/stopped_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/kcmp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <future>
#include <thread>

#include "base/files.h"
#include "base/task_thread.h"
#include "base/text.h"
#include "os/continue_timer.h"
#include "os/proc_text.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kLongestAttempts = 2s;
constexpr auto kLongestStraggling = 2s;
// A busy machine may keep some thread from a CPU for longer each time, and is then given longer.
constexpr auto kLongestStop = 6ms;
constexpr size_t kQuickTries = 3;
constexpr size_t kMostStarvedTries = kQuickTries + 8;
constexpr size_t kTriesOfOneThread = 3;
constexpr auto kLongestSecondWait = 20ms;
constexpr auto kReapingPeriod = 20ms;
constexpr size_t kNoncePlace = StoppedProcess::kSpareCodeBytes - sizeof(uint64_t);
constexpr const char* kRanAnotherProgram = "it has ended, or has gone on to another program";

// kLimit stands for what may be otherwise in a moment.
bool may_pass(const Status& outcome) {
  return !outcome && outcome.error().kind == ErrorKind::kLimit;
}

Failure explain_refusal(pid_t thread) {
  const pid_t ptracer = read_status(thread).value_or(ProcessStatus()).ptracer;
  const std::string name = ptracer != 0 ? read_proc_file(ptracer, "comm") : "";
  if (name.starts_with("alloctrace-") || name.starts_with(kArrivingInjector))
    return fail(ErrorKind::kLimit, "another alloctrace is holding it");
  if (ptracer != 0) {
    return fail(ErrorKind::kUnsupported, "it is being traced by {} (PID {})",
                printable(name.substr(0, name.find('\n'))), ptracer);
  }
  return fail(ErrorKind::kDenied,
              "it may not be ptraced by this user; see kernel.yama.ptrace_scope, or use sudo");
}

// Nothing should come between the stop of the first thread and the release of the last.
void ask_for_priority() {
  const sched_param lowest{.sched_priority = 1};
  sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &lowest);
  prctl(PR_SET_TIMERSLACK, 1);
}

bool all_allow(const std::vector<SeccompFilter>& filters, const seccomp_data& call) {
  return std::ranges::all_of(filters, [&](const auto& one) { return filter_allows(one, call); });
}

// An exec waits until the other threads have been reaped, and meanwhile blocks any ptrace.
void reap_dead_threads(pid_t pid) {
  for (const pid_t thread : list_threads(pid)) {
    siginfo_t end{};
    const auto id = static_cast<id_t>(thread);
    if (thread != pid && waitid(P_PID, id, &end, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
        end.si_pid != 0 && end.si_code != CLD_TRAPPED) {
      waitid(P_PID, id, &end, WEXITED | WNOHANG | __WALL);
    }
  }
}

// As a child of vfork does. The other process's threads would run on through the patching.
bool shares_parents_memory(pid_t pid) {
  const auto status = read_status(pid);
  return status && syscall(SYS_kcmp, pid, status->parent_pid, KCMP_VM, 0, 0) == 0;
}

}  // namespace

// All threads are released at once by the exit of the thread that has stopped them.
Status StoppedProcess::run(pid_t pid, const ProcessMemory& memory, RuntimeAddress spare_code,
                           const Steps& steps) {
  const auto deadline = Clock::now() + kLongestAttempts;
  ContinueTimer timer;
  for (History history;; ++history.attempts) {
    timer.renew();
    const size_t starved = history.starved;
    std::packaged_task<Status()> attempt(
        [&] { return StoppedProcess(pid, memory, spare_code, history).try_once(steps); });
    std::future<Status> end = attempt.get_future();
    std::thread tracer = start_quiet_thread("injector", std::ref(attempt));
    for (; end.wait_for(kReapingPeriod) != std::future_status::ready; timer.renew())
      reap_dead_threads(pid);
    tracer.join();
    Status outcome = end.get();
    const bool gets_longer = history.starved != starved && starved < kMostStarvedTries;
    if (!may_pass(outcome) || (Clock::now() > deadline && !gets_longer)) return outcome;
    std::this_thread::sleep_for(1ms *
                                std::min<size_t>(1 + history.attempts * history.attempts, 20));
  }
}

Status StoppedProcess::try_once(const Steps& steps) {
  if (Status known = check_seccomp_is_knowable(pid_); !known) return known;
  if (shares_parents_memory(pid_)) return fail(ErrorKind::kLimit, "it shares its parent's memory");
  std::vector<std::pair<ThreadActivity, pid_t>> by_activity;
  for (const pid_t thread : list_threads(pid_)) {
    if (thread != pid_ || !is_dead_thread(thread))
      by_activity.emplace_back(read_activity(thread), thread);
  }
  if (by_activity.empty()) return fail(ErrorKind::kNotFound, "it has ended");
  const pid_t first = by_activity.front().second;
  std::ranges::stable_sort(by_activity, std::greater(), [](auto& entry) { return entry.first; });
  if (by_activity.back().first == ThreadActivity::kPartialTransfer) {
    return fail(ErrorKind::kLimit,
                "it has a thread in the middle of a transfer, which a stop would cut short");
  }
  if (Status begun = begin_tracing(first); !begun) return begun;

  // From here on even an ignored signal stops a thread, so every way out goes through the stop.
  Status outcome = steps.before_stop();
  ask_for_priority();
  for (const pid_t late : std::vector(history_.late))
    outcome = outcome.and_then([&] { return stop_early(late); });
  if (outcome && steps.make_calls) {
    const size_t choice = history_.attempts / kTriesOfOneThread % by_activity.size();
    outcome = make_calls(steps, by_activity[choice].second);
  }
  return stop_the_rest(outcome).and_then([&] { return steps.while_all_are_stopped(*this); });
}

// The number shows in each thread that runs the program whose memory we have, and in no other.
Status StoppedProcess::begin_tracing(pid_t first) {
  pthread_setname_np(pthread_self(), kArrivingInjector);
  if (Status seized = seize(first); !seized) return seized;
  pthread_setname_np(pthread_self(), kInjector);
  if (seized_.empty()) return fail(ErrorKind::kLimit, "its threads keep ending");
  if (!memory_.read_value<char>(code_)) return fail(ErrorKind::kNotFound, "{}", kRanAnotherProgram);
  const std::string_view code = remote_call_code();
  if (getrandom(&nonce_, sizeof nonce_, 0) < 0 ||
      !memory_.write_value(code_ + kNoncePlace, nonce_) ||
      (memory_.read(code_, code.size()) != code && !memory_.write(code_, code))) {
    return fail(ErrorKind::kUnsupported, "the kernel does not let its code be changed");
  }
  return {};
}

// It is no error if the thread has ended.
Status StoppedProcess::seize(pid_t thread) {
  if (seized_.contains(thread)) return {};
  if (ptrace(PTRACE_SEIZE, thread, 0L, long{PTRACE_O_TRACESYSGOOD}) != 0)
    return errno == ESRCH || is_dead_thread(thread) ? Status() : explain_refusal(thread);
  seized_.insert(thread);
  running_.push_back(thread);
  return {};
}

Status StoppedProcess::stop_early(pid_t thread) {
  if (access(fmt::format("/proc/{}/task/{}", pid_, thread).c_str(), F_OK) != 0) return {};
  if (Status seized = seize(thread); !seized || std::erase(running_, thread) == 0) return seized;
  ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
  return await_stops(
      {thread}, Clock::now() + (threads_.empty() ? std::chrono::milliseconds(kLongestStraggling)
                                                 : kLongestSecondWait));
}

Status StoppedProcess::make_calls(const Steps& steps, pid_t thread) {
  Status outcome = stop_early(thread);
  if (!outcome) return outcome;
  caller_ = static_cast<size_t>(std::ranges::find(threads_, thread, &StoppedThread::id) -
                                threads_.begin());
  if (caller_ == threads_.size()) return fail(ErrorKind::kLimit, "its threads keep ending");
  if (outcome = begin_calls(); !outcome) return outcome;
  outcome = steps.make_calls(*this);
  threads_[caller_].end_calls();
  return outcome;
}

// After a failure it seizes no more.
Status StoppedProcess::stop_the_rest(Status outcome) {
  const auto seize_all = [&] {
    for (const pid_t thread : outcome ? list_threads(pid_) : std::vector<pid_t>())
      outcome = outcome.and_then([&] { return seize(thread); });
  };
  seize_all();
  std::this_thread::sleep_for(1us);  // for a whole time slice
  const size_t doublings =
      std::clamp(history_.starved, kQuickTries, kMostStarvedTries) - kQuickTries;
  const auto deadline = Clock::now() + kLongestStop * (1 << doublings);
  for (; !running_.empty(); seize_all()) {
    for (const pid_t thread : running_) ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
    const Status stopped = await_stops(std::exchange(running_, {}), deadline);
    if (outcome) outcome = stopped;
  }
  if (has_other_program_) return fail(ErrorKind::kNotFound, "{}", kRanAnotherProgram);
  return outcome && threads_.empty() ? fail(ErrorKind::kNotFound, "it has ended") : outcome;
}

void StoppedProcess::take(pid_t thread, int stop) {
  uint64_t seen = 0;
  const iovec ours{&seen, sizeof seen};
  const iovec theirs{std::bit_cast<void*>(code_.value + kNoncePlace), sizeof seen};
  if (process_vm_readv(thread, &ours, 1, &theirs, 1, 0) < 0 && errno == ESRCH) return;
  if (seen != nonce_) {
    has_other_program_ = true;
  } else if (const auto stopped = StoppedThread::take(thread, stop, memory_, code_)) {
    threads_.push_back(*stopped);
  }
}

// Past the deadline the others are let go. A late thread is still waited for, since its call may
// have to be taken up again.
Status StoppedProcess::await_stops(std::vector<pid_t> running, Clock::time_point deadline) {
  for (pid_t late = 0;; std::this_thread::sleep_for(late != 0 ? 200us : 10us)) {
    std::erase_if(running, [this](pid_t thread) {
      const std::optional<int> stop = peek_at_stop(thread);
      if (stop.value_or(0) != 0) take(thread, *stop);
      return stop.has_value() || (thread == pid_ && is_dead_thread(thread));
    });
    if (late == 0 && running.empty()) return {};
    if (late == 0 && Clock::now() <= deadline) continue;
    for (const StoppedThread& thread : std::exchange(threads_, {})) thread.release();
    if (late == 0) {
      late = running.front();
      const bool is_starved = read_activity(late) == ThreadActivity::kRunning;
      history_.starved += is_starved ? 1 : 0;
      if (!is_starved && std::ranges::count(history_.late, late) == 0)
        history_.late.push_back(late);
    }
    if (running.empty() || Clock::now() > deadline + kLongestStraggling)
      return fail(ErrorKind::kLimit, "its thread {} does not stop", late);
  }
}

Status StoppedProcess::check_every_thread_may(const std::vector<SystemCall>& calls,
                                              std::string_view names) {
  if (!may_read_filters_) return {};
  for (const StoppedThread& thread : threads_) {
    if (ptrace(PTRACE_SECCOMP_GET_FILTER, thread.id(), 0L, nullptr) < 0) continue;
    const auto filters = read_seccomp_filters(thread.id());
    if (!filters) return fail(filters.error());
    for (const SystemCall& call : calls) {
      if (!all_allow(*filters, thread.as_seen_by_seccomp(call)))
        return fail(ErrorKind::kUnsupported, "its seccomp filter does not allow {}", names);
    }
  }
  return {};
}

Status StoppedProcess::begin_calls() {
  StoppedThread& caller = threads_[caller_];
  if (may_read_filters_ && has_seccomp_filter(caller.id())) {
    auto filters = read_seccomp_filters(caller.id());
    if (!filters) return fail(filters.error());
    filters_ = std::move(*filters);
  }
  // The thread makes these if the tracer dies.
  for (const SystemCall& call :
       {SystemCall{SYS_close}, SystemCall{SYS_rt_sigprocmask, {SIG_SETMASK, 1, 0, 8}}}) {
    if (!all_allow(filters_, caller.as_seen_by_seccomp(call)))
      return fail(ErrorKind::kUnsupported,
                  "its seccomp filter does not allow close and sigprocmask");
  }
  return caller.begin_calls();
}

Result<uint64_t> StoppedProcess::call(std::string_view name, const SystemCall& call,
                                      int descriptor) {
  if (!all_allow(filters_, threads_[caller_].as_seen_by_seccomp(call)))
    return fail(ErrorKind::kUnsupported, "its seccomp filter does not allow {}", name);
  const std::optional<int64_t> result = threads_[caller_].call(call, descriptor);
  if (!result) return fail(ErrorKind::kNotFound, "it has ended, or does not run");
  if (*result >= 0) return static_cast<uint64_t>(*result);
  return fail(ErrorKind::kUnsupported, "{}",
              system_error(static_cast<int>(-*result), fmt::format("its {} failed", name)).message);
}

Result<uint64_t> StoppedProcess::call(std::string_view name, const SystemCall& call) {
  return this->call(name, call, -1);
}

Result<int> StoppedProcess::call_for_int(std::string_view name, SystemCall call) {
  call.arguments[1] = threads_[caller_].scratch().value;
  return this->call(name, call).map([this](uint64_t) {
    return memory_.read_value<int>(threads_[caller_].scratch()).value_or(0);
  });
}

// A process that shares its descriptors with another could have put any file there, and we may be
// root.
Result<UniqueFd> StoppedProcess::open_memfd(int descriptor, const NewFile& wanted) const {
  const UniqueFd ours(memfd_create("", MFD_CLOEXEC));
  const UniqueFd theirs(
      open(fmt::format("/proc/{}/fd/{}", threads_[caller_].id(), descriptor).c_str(),
           O_PATH | O_CLOEXEC));
  struct stat expected {};
  struct stat found {};
  if (fstat(ours.get(), &expected) != 0 || fstat(theirs.get(), &found) != 0)
    return fail_errno("its memfd cannot be found");
  if (found.st_dev != expected.st_dev || found.st_size != 0)
    return fail(ErrorKind::kUnsupported, "it has replaced its memfd");
  UniqueFd file(open(fmt::format("/proc/self/fd/{}", theirs.get()).c_str(), O_RDWR | O_CLOEXEC));
  if (!file || ftruncate(file.get(), static_cast<off_t>(wanted.bytes)) != 0 ||
      !write_all(file.get(), wanted.content, "") ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
      fstat(file.get(), &found) != 0 || static_cast<uint64_t>(found.st_size) != wanted.bytes) {
    return fail_errno("its memfd cannot be prepared");
  }
  return file;
}

Result<StoppedProcess::SharedFile> StoppedProcess::map_new_file(const NewFile& wanted,
                                                                AddressRange place, int protection,
                                                                int sharing) {
  std::string text(wanted.name);
  text.resize(StoppedThread::kScratchBytes);
  memory_.write(threads_[caller_].scratch(), text);
  const auto descriptor =
      call("memfd_create",
           {SYS_memfd_create, {threads_[caller_].scratch().value, MFD_CLOEXEC | MFD_ALLOW_SEALING}},
           StoppedThread::kResult);
  if (!descriptor) return fail(descriptor.error());
  const auto number = static_cast<int>(*descriptor);
  auto mapped = open_memfd(number, wanted).and_then([&](UniqueFd file) {
    const auto flags = static_cast<uint64_t>(sharing | (place.start.value != 0 ? MAP_FIXED : 0));
    return call("mmap",
                {SYS_mmap,
                 {place.start.value, place.bytes(), static_cast<uint64_t>(protection), flags,
                  *descriptor}},
                number)
        .map([&](uint64_t address) {
          return SharedFile{std::move(file), {address}};
        });
  });
  static_cast<void>(call("close", {SYS_close, {*descriptor}}));
  return mapped;
}

}  // namespace alloctrace::os
