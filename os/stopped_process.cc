#include "os/stopped_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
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
constexpr size_t kQuickTries = 4;
constexpr size_t kTriesOfOneThread = 3;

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

// A thread without filters makes the request invalid.
Result<std::vector<SeccompFilter>> filters_of(const StoppedThread& thread) {
  if (ptrace(PTRACE_SECCOMP_GET_FILTER, thread.id(), 0L, nullptr) < 0 && errno == EINVAL &&
      !has_seccomp_filter(thread.id())) {
    return {};
  }
  return read_seccomp_filters(thread.id());
}

}  // namespace

// All threads are released at once by the exit of the thread that has stopped them.
Status StoppedProcess::run(pid_t pid, const ProcessMemory& memory, RuntimeAddress spare_code,
                           const Steps& steps) {
  const auto deadline = Clock::now() + kLongestAttempts;
  for (size_t attempt = 0;; ++attempt) {
    Status outcome;
    start_quiet_thread("injector", [&] {
      outcome = StoppedProcess(pid, memory, spare_code).try_once(steps, attempt);
    }).join();
    if (!may_pass(outcome) || Clock::now() > deadline) return outcome;
    std::this_thread::sleep_for(1ms * std::min<size_t>(1 + attempt * attempt, 20));
  }
}

Status StoppedProcess::try_once(const Steps& steps, size_t attempt) {
  if (Status known = check_seccomp_is_knowable(pid_); !known) return known;
  std::vector<std::pair<ThreadActivity, pid_t>> by_activity;
  for (const pid_t thread : list_threads(pid_)) {
    if (thread != pid_ || !is_dead_thread(thread))
      by_activity.emplace_back(read_activity(thread), thread);
  }
  std::ranges::stable_sort(by_activity, std::greater(), [](auto& entry) { return entry.first; });
  if (by_activity.empty()) return fail(ErrorKind::kNotFound, "it has ended");
  if (by_activity.back().first == ThreadActivity::kPartialTransfer) {
    return fail(ErrorKind::kLimit,
                "it has a thread in the middle of a transfer, which a stop would cut short");
  }
  ContinueTimer timer;
  timer.renew();
  pthread_setname_np(pthread_self(), kArrivingInjector);
  Status outcome;
  std::vector<pid_t> running = seize_new_threads(outcome);
  if (running.empty() && !outcome) return outcome;

  // From here on even an ignored signal stops a thread, so every way out goes through the stop.
  if (outcome) outcome = steps.before_stop();
  if (memory_.read(code_, remote_call_code().size()) != remote_call_code() &&
      !memory_.write(code_, remote_call_code())) {
    return fail(ErrorKind::kUnsupported, "the kernel does not let its code be changed");
  }
  ask_for_priority();
  if (outcome && steps.make_calls) {
    const pid_t caller = by_activity[attempt / kTriesOfOneThread % by_activity.size()].second;
    outcome = std::erase(running, caller) != 0 ? make_calls(steps, caller)
                                               : fail(ErrorKind::kLimit, "its threads keep ending");
  }
  timer.renew();
  std::this_thread::sleep_for(1us);  // for a whole time slice

  const size_t doublings = std::clamp(attempt, kQuickTries, kQuickTries + 8) - kQuickTries;
  const auto deadline = Clock::now() + kLongestStop * (1 << doublings);
  do {
    for (const pid_t thread : running) ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
    if (Status stopped = await_stops(running, deadline); !stopped)
      return outcome ? stopped : outcome;
    running = outcome ? seize_new_threads(outcome) : std::vector<pid_t>();
  } while (!running.empty());
  if (!outcome) return outcome;
  if (threads_.empty()) return fail(ErrorKind::kNotFound, "it has ended");
  return steps.while_all_are_stopped(*this);
}

Status StoppedProcess::make_calls(const Steps& steps, pid_t thread) {
  ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
  Status outcome = await_stops({thread}, Clock::now() + kLongestStraggling);
  if (!outcome) return outcome;
  if (threads_.empty()) return fail(ErrorKind::kLimit, "its threads keep ending");
  if (outcome = begin_calls(); !outcome) return outcome;
  outcome = steps.make_calls(*this);
  threads_.front().end_calls();
  return outcome;
}

// On a failure, those that it has seized by then.
std::vector<pid_t> StoppedProcess::seize_new_threads(Status& outcome) {
  std::vector<pid_t> added;
  for (const pid_t thread : list_threads(pid_)) {
    if (std::ranges::binary_search(seized_, thread)) continue;
    if (ptrace(PTRACE_SEIZE, thread, 0L, long{PTRACE_O_TRACESYSGOOD}) == 0) {
      if (added.empty() && seized_.empty()) pthread_setname_np(pthread_self(), kInjector);
      added.push_back(thread);
    } else if (errno != ESRCH && !is_dead_thread(thread)) {
      outcome = explain_refusal(thread);
      break;
    }
  }
  seized_.insert(seized_.end(), added.begin(), added.end());
  std::ranges::sort(seized_);
  return added;
}

// Past the deadline the others are let go. A late thread is still waited for, since its call may
// have to be taken up again.
Status StoppedProcess::await_stops(std::vector<pid_t> running, Clock::time_point deadline) {
  for (pid_t late = 0;; std::this_thread::sleep_for(late != 0 ? 200us : 10us)) {
    std::erase_if(running, [this](pid_t thread) {
      const std::optional<int> stop = peek_at_stop(thread);
      if (auto stopped = stop.value_or(0) != 0 ? StoppedThread::take(thread, *stop, memory_, code_)
                                               : std::nullopt) {
        threads_.push_back(*stopped);
      }
      return stop.has_value() || (thread == pid_ && is_dead_thread(thread));
    });
    if (late == 0 && running.empty()) return {};
    if (late == 0 && Clock::now() > deadline) late = running.front();
    if (late == 0) continue;
    for (const StoppedThread& thread : std::exchange(threads_, {})) thread.release();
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
  StoppedThread& caller = threads_.front();
  if (may_read_filters_) {
    auto filters = filters_of(caller);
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
  if (!all_allow(filters_, threads_.front().as_seen_by_seccomp(call)))
    return fail(ErrorKind::kUnsupported, "its seccomp filter does not allow {}", name);
  const std::optional<int64_t> result = threads_.front().call(call, descriptor);
  if (!result) return fail(ErrorKind::kNotFound, "it has ended, or does not run");
  if (*result >= 0) return static_cast<uint64_t>(*result);
  return fail(ErrorKind::kUnsupported, "{}",
              system_error(static_cast<int>(-*result), fmt::format("its {} failed", name)).message);
}

Result<uint64_t> StoppedProcess::call(std::string_view name, const SystemCall& call) {
  return this->call(name, call, -1);
}

Result<int> StoppedProcess::call_for_int(std::string_view name, SystemCall call) {
  call.arguments[1] = threads_.front().scratch().value;
  return this->call(name, call).map([this](uint64_t) {
    return memory_.read_value<int>(threads_.front().scratch()).value_or(0);
  });
}

// A process that shares its descriptors with another could have put any file there, and we may be
// root.
Result<UniqueFd> StoppedProcess::open_memfd(int descriptor, const NewFile& wanted) const {
  const UniqueFd ours(memfd_create("", MFD_CLOEXEC));
  const UniqueFd theirs(
      open(fmt::format("/proc/{}/fd/{}", threads_.front().id(), descriptor).c_str(),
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
  memory_.write(threads_.front().scratch(), text);
  const auto descriptor =
      call("memfd_create",
           {SYS_memfd_create, {threads_.front().scratch().value, MFD_CLOEXEC | MFD_ALLOW_SEALING}},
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
