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
constexpr size_t kFewestAttempts = 5;
constexpr size_t kTriesOfOneThread = 3;
// For how long the others wait for a thread in uninterruptible sleep, and for one that needs a CPU.
constexpr auto kPatienceWithSleep = 6ms;
constexpr auto kPatienceWithLoad = 100ms;
constexpr auto kLongestStraggling = 2s;
constexpr auto kReapingPeriod = 20ms;
constexpr size_t kNoncePlace = StoppedProcess::kSpareCodeBytes - sizeof(uint64_t);
constexpr const char* kHeldByAnother = "another alloctrace is holding it";
constexpr const char* kRanAnotherProgram = "it has ended, or has gone on to another program";

// kLimit stands for what may be otherwise in a moment.
bool may_pass(const Status& outcome) {
  return !outcome && outcome.error().kind == ErrorKind::kLimit;
}

Failure explain_refusal(pid_t thread) {
  const pid_t ptracer = read_status(thread).value_or(ProcessStatus()).ptracer;
  const std::string name = ptracer != 0 ? read_proc_file(ptracer, "comm") : "";
  if (name.starts_with("alloctrace-") || name.starts_with(kArrivingInjector))
    return fail(ErrorKind::kLimit, "{}", kHeldByAnother);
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

bool sleeps_uninterruptibly(pid_t thread) {
  const std::string status = read_proc_file(thread, "status");
  return Fields(status).find("State").value_or("").starts_with('D');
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
    pid_t tracer_id = 0;
    std::packaged_task<Status()> attempt([&] {
      tracer_id = gettid();
      return StoppedProcess(pid, memory, spare_code, history).try_once(steps);
    });
    std::future<Status> end = attempt.get_future();
    std::thread tracer = start_quiet_thread("injector", std::ref(attempt));
    for (; end.wait_for(kReapingPeriod) != std::future_status::ready; timer.renew())
      reap_dead_threads(pid);
    tracer.join();
    // That returns a moment before the kernel lets them go.
    while (tgkill(getpid(), tracer_id, 0) == 0) std::this_thread::sleep_for(20us);
    Status outcome = end.get();
    if (!may_pass(outcome) || (Clock::now() > deadline && history.attempts >= kFewestAttempts))
      return outcome;
    // Two tracers must not keep meeting.
    std::this_thread::sleep_for(1ms *
                                    std::min<size_t>(1 + history.attempts * history.attempts, 20) +
                                Clock::now().time_since_epoch() % 2ms);
  }
}

Status StoppedProcess::try_once(const Steps& steps) {
  if (Status known = check_seccomp_is_knowable(pid_); !known) return known;
  if (shares_parents_memory(pid_)) return fail(ErrorKind::kLimit, "it shares its parent's memory");
  const std::vector<RankedThread> ranked = rank_threads(pid_);
  if (ranked.empty()) return fail(ErrorKind::kNotFound, "it has ended");
  if (std::ranges::count(ranked, ThreadActivity::kPartialTransfer, &RankedThread::activity) != 0) {
    return fail(ErrorKind::kLimit,
                "it has a thread in the middle of a transfer, which a stop would cut short");
  }
  const RankedThread& caller = ranked[history_.attempts / kTriesOfOneThread % ranked.size()];
  if (Status begun = begin_tracing(caller.id); !begun) return begun;

  // From here on even an ignored signal stops a thread, so every way out goes through the stop.
  Status outcome = ranked.size() == 1 ? steps.look() : Status();
  ask_for_priority();
  for (const RankedThread& thread : ranked) {
    if (outcome && history_.lateness[thread.id] > 1) outcome = stop_first(thread.id);
  }
  if (outcome && !caller.gets_signals()) outcome = stop_first(caller.id);
  if (caller.gets_signals()) outcome = stop_all(ranked, outcome);
  if (outcome && ranked.size() > 1) outcome = steps.look();
  if (outcome && steps.make_calls) outcome = make_calls(steps, caller.id);
  outcome = stop_all(ranked, outcome);
  if (has_rival()) {
    memory_.write_value(code_ + kNoncePlace, ~nonce_);  // so that it starts again too
    return fail(ErrorKind::kLimit, "{}", kHeldByAnother);
  }
  if (has_missed_nonce_) return fail(ErrorKind::kNotFound, "{}", kRanAnotherProgram);
  if (outcome && threads_.empty()) return fail(ErrorKind::kNotFound, "it has ended");
  return outcome.and_then([&] { return steps.while_all_are_stopped(*this); });
}

// The nonce shows in each thread that runs the program whose memory we have, and in no other. A
// tracer that has come in through another thread overwrites it.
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

bool StoppedProcess::has_rival() const {
  return memory_.read_value<uint64_t>(code_ + kNoncePlace).value_or(nonce_) != nonce_;
}

// It is no error if the thread has ended.
Status StoppedProcess::seize(pid_t thread) {
  if (seized_.contains(thread)) return {};
  if (ptrace(PTRACE_SEIZE, thread, 0L, long{PTRACE_O_TRACESYSGOOD}) != 0)
    return errno == ESRCH || is_dead_thread(thread) ? Status() : explain_refusal(thread);
  seized_.insert(thread);
  return {};
}

// After a failure it seizes no more.
void StoppedProcess::interrupt(pid_t thread, Status& outcome) {
  if (outcome) outcome = seize(thread);
  if (!seized_.contains(thread) || !interrupted_.insert(thread).second) return;
  ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
  stopping_.push_back(thread);
}

Status StoppedProcess::stop_first(pid_t thread) {
  Status outcome;
  interrupt(thread, outcome);
  return outcome ? await_stops() : outcome;
}

Status StoppedProcess::make_calls(const Steps& steps, pid_t thread) {
  caller_ = static_cast<size_t>(std::ranges::find(threads_, thread, &StoppedThread::id) -
                                threads_.begin());
  if (caller_ == threads_.size() || has_missed_nonce_)
    return fail(ErrorKind::kLimit, "its threads keep ending");
  if (Status begun = begin_calls(); !begun) return begun;
  Status outcome = steps.make_calls(*this);
  threads_[caller_].end_calls();
  return outcome;
}

// The main thread is the likeliest of the last to be in an epoll_wait.
Status StoppedProcess::stop_all(const std::vector<RankedThread>& ranked, Status outcome) {
  std::this_thread::sleep_for(1us);  // for a whole time slice
  std::vector<pid_t> last{pid_};
  for (const RankedThread& thread : ranked) {
    if (thread.gets_signals()) {
      last.push_back(thread.id);
    } else {
      interrupt(thread.id, outcome);
    }
  }
  for (size_t listings = 0;; ++listings, last = list_threads(pid_)) {
    for (const pid_t thread : last) interrupt(thread, outcome);
    if (stopping_.empty() && (listings > 0 || !outcome)) return outcome;
    if (Status stopped = await_stops(); !stopped) return outcome ? stopped : outcome;
  }
}

void StoppedProcess::take(pid_t thread, int stop) {
  uint64_t seen = 0;
  const iovec ours{&seen, sizeof seen};
  const iovec theirs{std::bit_cast<void*>(code_.value + kNoncePlace), sizeof seen};
  if (process_vm_readv(thread, &ours, 1, &theirs, 1, 0) < 0 && errno == ESRCH) return;
  has_missed_nonce_ = has_missed_nonce_ || seen != nonce_;
  if (const auto stopped =
          StoppedThread::take(thread, stop, memory_, seen == nonce_ ? code_ : RuntimeAddress()))
    threads_.push_back(*stopped);
}

void StoppedProcess::poll_stops() {
  std::erase_if(stopping_, [this](pid_t thread) {
    const std::optional<int> stop = peek_at_stop(thread);
    if (stop.value_or(0) != 0) take(thread, *stop);
    return stop.has_value() || (thread == pid_ && is_dead_thread(thread));
  });
}

// A thread that waits for a CPU may have been woken from a call that has to be taken up again. So
// it is still waited for after the others have been let go.
Status StoppedProcess::await_stops() {
  const Clock::time_point start = Clock::now();
  for (poll_stops(); !stopping_.empty(); poll_stops()) {
    const auto waited = Clock::now() - start;
    const bool holds_others = !threads_.empty();
    const bool all_sleep = holds_others && waited > kPatienceWithSleep &&
                           std::ranges::all_of(stopping_, sleeps_uninterruptibly);
    if (!all_sleep && waited < (holds_others ? kPatienceWithLoad : kLongestStraggling)) {
      sleep_between_polls(waited);
      continue;
    }
    const pid_t late = stopping_.front();
    for (const pid_t thread : stopping_) ++history_.lateness[thread];
    while (!all_sleep && !stopping_.empty() && Clock::now() < start + kLongestStraggling) {
      for (const StoppedThread& thread : std::exchange(threads_, {})) thread.release();
      sleep_between_polls(Clock::now() - start);
      poll_stops();
    }
    stopping_.clear();
    return fail(ErrorKind::kLimit, "its thread {} does not stop", late);
  }
  return {};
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
