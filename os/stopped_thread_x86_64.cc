#include <linux/audit.h>
#include <linux/rseq.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <span>
#include <thread>

#include "os/partial_transfer.h"
#include "os/proc_text.h"
#include "os/stopped_thread.h"

// The first entry closes the call's result and the second ebx, unless that is negative. Both then
// take the signal mask and the registers from a CallFrame. The third moves the rest of what a stop
// has cut short, and takes a TransferFrame.
// clang-format off
asm(".pushsection .rodata\n"
    "alloctrace_remote_open:\n"
    "syscall; movl %eax, %ebx; jmp 1f\n"
    "alloctrace_remote_call:\n"
    "syscall\n"
    "1: testl %ebx, %ebx; js 2f\n"
    "movl %ebx, %edi; movl $3, %eax; syscall\n"
    "2: movl $14, %eax; movl $2, %edi; movq %rsp, %rsi; xorl %edx, %edx; movl $8, %r10d; syscall\n"
    "popq %rax; popq %rax; popq %rbx; popq %rcx; popq %rdx; popq %rsi; popq %rdi\n"
    "popq %r8; popq %r9; popq %r10; popq %r11; popfq; ret $160\n"
    "alloctrace_remote_transfer:\n"
    "syscall; testq %rax, %rax; jns 3f; xorl %eax, %eax\n"
    "3: popq %rsi; addq %rsi, %rax; popq %rsi; popq %rdx; popfq; popq %rcx; popq %rsp; jmp *%rcx\n"
    ".org alloctrace_remote_open + 120, 0xcc\n"  // all the room that it has
    "alloctrace_remote_end:\n"
    ".popsection\n");
// clang-format on

extern "C" const char alloctrace_remote_open[], alloctrace_remote_call[],
    alloctrace_remote_transfer[], alloctrace_remote_end[];

namespace alloctrace::os {
namespace {

constexpr uint64_t kRedZoneBytes = 128;
constexpr uint64_t kSyscallInstructionBytes = 2;
constexpr uint64_t kUserCodeSegment = 0x33;
constexpr size_t kDeepestHandlerBytes = 64 << 10;
constexpr int kInterruptStop = PTRACE_EVENT_STOP;
constexpr int kSyscallStop = SIGTRAP | 0x80;
constexpr int kGetUserDispatch = 0x4211;  // PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG, from Linux 6.4

// The kernel's own results for a call that is to be made again.
constexpr int64_t kRestartFirst = -512, kRestartUnlessHandled = -514, kRestartBlock = -516;

struct CallFrame {
  uint64_t mask, ax, bx, cx, dx, si, di, r8, r9, r10, r11, flags, ip;
  std::array<char, StoppedThread::kScratchBytes> scratch{};
};

struct TransferFrame {
  uint64_t done, si, dx, flags, ip, sp;
};

uint64_t offset_of_entry(const char* entry) {
  return reinterpret_cast<uintptr_t>(entry) - reinterpret_cast<uintptr_t>(alloctrace_remote_open);
}

// They fail with EINTR after a stop, and have done nothing then. Most do so only with a timeout.
bool fails_after_stop(int64_t number) {
  constexpr std::array kCalls{
      SYS_epoll_wait, SYS_epoll_pwait,  SYS_epoll_pwait2,   SYS_rt_sigtimedwait, SYS_semop,
      SYS_semtimedop, SYS_io_getevents, SYS_io_uring_enter, SYS_accept,          SYS_accept4,
      SYS_connect,    SYS_recvfrom,     SYS_recvmsg,        SYS_recvmmsg,        SYS_sendto,
      SYS_sendmsg,    SYS_sendmmsg,     SYS_read,           SYS_readv,           SYS_preadv2,
      SYS_write,      SYS_writev,       SYS_pwritev2,       SYS_sendfile,        SYS_splice};
  return std::ranges::count(kCalls, number) != 0;
}

}  // namespace

std::string_view remote_call_code() {
  return {alloctrace_remote_open, offset_of_entry(alloctrace_remote_end)};
}

// The file has the call's number, then its arguments in hexadecimal.
ThreadActivity read_activity(pid_t thread) {
  const std::string text = read_proc_file(thread, "syscall");
  std::string_view rest = text;
  const uint64_t number = to_number(take_until(rest, ' '));
  std::array<uint64_t, 4> arguments{};
  for (uint64_t& argument : arguments) {
    take_until(rest, 'x');
    argument = to_number(take_until(rest, ' '), 16);
  }
  if (number == SYS_sendmmsg || (number == SYS_recvmsg && (arguments[2] & MSG_WAITALL) != 0)) {
    return ThreadActivity::kPartialTransfer;
  }
  if (text.empty() || text[0] == 'r' || text[0] == '-') return ThreadActivity::kRunning;
  if (number == SYS_futex) return ThreadActivity::kOnFutex;
  return fails_after_stop(static_cast<int64_t>(number)) ? ThreadActivity::kWaitingAnew
                                                        : ThreadActivity::kSleeping;
}

std::optional<int> peek_at_stop(pid_t thread) {
  siginfo_t stop{};
  if (waitid(P_PID, static_cast<id_t>(thread), &stop,
             WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) != 0) {
    return 0;
  }
  if (stop.si_pid == 0) return std::nullopt;
  if (stop.si_code != CLD_TRAPPED) return 0;
  return stop.si_status >> 8 != 0 ? -(stop.si_status >> 8) : stop.si_status;
}

std::optional<StoppedThread> StoppedThread::take(pid_t thread, int stop,
                                                 const ProcessMemory& memory, RuntimeAddress code) {
  StoppedThread stopped(thread, stop, memory, code);
  if (ptrace(PTRACE_GETREGS, thread, 0L, &stopped.registers_) != 0) return std::nullopt;
  stopped.resume_interrupted_call();
  return stopped;
}

// If a signal handler runs now, the call fails as it would have without us.
void StoppedThread::resume_interrupted_call() {
  user_regs_struct& now = registers_;
  const auto number = static_cast<int64_t>(now.orig_rax);
  const auto result = static_cast<int64_t>(now.rax);
  if (now.cs != kUserCodeSegment) return;
  if (result == -EINTR && fails_after_stop(number)) {
    now.rax = static_cast<uint64_t>(kRestartUnlessHandled);
  } else {
    const SystemCall made{number, {now.rdi, now.rsi, now.rdx, now.r10}};
    const RuntimeAddress top{(now.rsp - kRedZoneBytes) & ~uint64_t{15}};
    const auto rest = result > 0 && code_.value != 0
                          ? rest_of_transfer(id_, *memory_, made, now.rax, top)
                          : std::nullopt;
    if (!rest) return;
    const uint64_t frame = rest->lowest_used.value - sizeof(TransferFrame);
    if (!memory_->write_value(
            {frame}, TransferFrame{now.rax, now.rsi, now.rdx, now.eflags, now.rip, now.rsp}))
      return;
    now.rsi = rest->call.arguments[1];
    now.rdx = rest->call.arguments[2];
    now.rsp = frame;
    now.rip = code_.value + offset_of_entry(alloctrace_remote_transfer) + kSyscallInstructionBytes;
    now.rax = static_cast<uint64_t>(kRestartUnlessHandled);
  }
  ptrace(PTRACE_SETREGS, id_, 0L, &now);
}

void StoppedThread::release() const { ptrace(PTRACE_DETACH, id_, 0L, long{std::max(stop_, 0)}); }

RuntimeAddress StoppedThread::thread_pointer() const { return {registers_.fs_base}; }

bool StoppedThread::has_thread_pointer() const {
  return registers_.cs == kUserCodeSegment && registers_.fs_base != 0;
}

// Returns where each has its instruction pointer. That is followed by the flags, which have bit 1
// set, and by the code segment.
std::vector<RuntimeAddress> StoppedThread::find_signal_frames() const {
  const RuntimeAddress start{registers_.rsp & ~uint64_t{7}};
  std::array<uint64_t, kDeepestHandlerBytes / sizeof(uint64_t)> buffer;
  const iovec ours{buffer.data(), kDeepestHandlerBytes};
  const iovec theirs{std::bit_cast<void*>(start.value), kDeepestHandlerBytes};
  const ssize_t bytes = process_vm_readv(id_, &ours, 1, &theirs, 1, 0);
  const std::span words(buffer.data(),
                        static_cast<size_t>(std::max<ssize_t>(bytes, 0)) / sizeof(uint64_t));
  std::vector<RuntimeAddress> found;
  for (size_t i = 0; i + 2 < words.size(); ++i) {
    if ((words[i + 2] & 0xffffffffffff) == kUserCodeSegment && words[i + 1] >> 22 == 0 &&
        (words[i + 1] & 2) != 0) {
      found.push_back(start + i * sizeof(uint64_t));
    }
  }
  return found;
}

bool StoppedThread::redirect(const std::map<RuntimeAddress, RuntimeAddress>& places) {
  for (const RuntimeAddress slot : find_signal_frames()) {
    const auto place = places.find({memory_->read_value<uint64_t>(slot).value_or(0)});
    if (place != places.end() && !memory_->write_value(slot, place->second.value)) return false;
  }
  const auto place = places.find({registers_.rip});
  if (place == places.end()) return true;
  registers_.rip = place->second.value;
  return ptrace(PTRACE_SETREGS, id_, 0L, &registers_) == 0;
}

// The kernel would abort the sequence on the way back, but not if the thread first runs elsewhere.
bool StoppedThread::leave_restartable_sequence() {
  __ptrace_rseq_configuration registered{};
  if (ptrace(PTRACE_GET_RSEQ_CONFIGURATION, id_, sizeof registered, &registered) < 0) return false;
  const auto current =
      memory_->read_value<uint64_t>({registered.rseq_abi_pointer + offsetof(rseq, rseq_cs)});
  const auto sequence = memory_->read_value<rseq_cs>({current.value_or(0)});
  if (sequence && registers_.rip - sequence->start_ip < sequence->post_commit_offset)
    registers_.rip = sequence->abort_ip;
  return true;
}

Status StoppedThread::begin_calls() {
  if (stop_ != -kInterruptStop) return fail(ErrorKind::kLimit, "it is busy with signals");
  if (!has_thread_pointer())
    return fail(ErrorKind::kLimit, "it has a thread that libc has not set up");
  std::array<uint64_t, 4> dispatch{};
  ptrace(static_cast<__ptrace_request>(kGetUserDispatch), id_, sizeof dispatch, dispatch.data());
  if (dispatch[0] != 0) return fail(ErrorKind::kUnsupported, "it intercepts its own system calls");
  if (!leave_restartable_sequence() ||
      ptrace(PTRACE_GETSIGMASK, id_, sizeof signal_mask_, &signal_mask_) != 0) {
    return fail_errno("its thread {} cannot be examined", id_);
  }
  const user_regs_struct& own = registers_;
  CallFrame frame{signal_mask_, own.rax, own.rbx, own.rcx, own.rdx,    own.rsi, own.rdi,
                  own.r8,       own.r9,  own.r10, own.r11, own.eflags, own.rip};
  const auto result = static_cast<int64_t>(own.rax);
  if (static_cast<int64_t>(own.orig_rax) >= 0 && result <= kRestartFirst &&
      result >= kRestartBlock) {
    frame.ax = result == kRestartBlock ? SYS_restart_syscall : own.orig_rax;
    frame.ip -= kSyscallInstructionBytes;
  }
  frame_ = own.rsp - kRedZoneBytes - sizeof frame;
  user_regs_struct waiting = own;
  waiting.rip = code_.value + offset_of_entry(alloctrace_remote_call) + kSyscallInstructionBytes;
  waiting.rsp = frame_;
  waiting.rbx = waiting.orig_rax = ~0ULL;
  const uint64_t all_signals = ~uint64_t{0};
  if (!memory_->write_value({frame_}, frame))
    return fail(ErrorKind::kLimit, "its thread {} has no room on its stack", id_);
  if (ptrace(PTRACE_SETREGS, id_, 0L, &waiting) != 0 ||
      ptrace(PTRACE_SETSIGMASK, id_, sizeof all_signals, &all_signals) != 0) {
    return fail_errno("its thread {} cannot be changed", id_);
  }
  return {};
}

RuntimeAddress StoppedThread::scratch() const { return {frame_ + offsetof(CallFrame, scratch)}; }

seccomp_data StoppedThread::as_seen_by_seccomp(const SystemCall& call) const {
  seccomp_data seen{static_cast<int>(call.number), AUDIT_ARCH_X86_64, code_.value};
  std::ranges::copy(call.arguments, seen.args);
  return seen;
}

// SIGSTOP is the one signal that can come meanwhile. It takes effect when the thread is released.
bool StoppedThread::run_until(int request, int wanted_stop) const {
  constexpr auto kPatience = std::chrono::seconds(2);
  const auto start = std::chrono::steady_clock::now();
  for (std::optional<int> stop = wanted_stop;;) {
    if (wanted_stop == -kInterruptStop) ptrace(PTRACE_INTERRUPT, id_, 0L, 0L);
    const long signal = stop > 0 && stop != kSyscallStop ? *stop : 0;
    if (ptrace(static_cast<__ptrace_request>(request), id_, 0L, signal) != 0) return false;
    while (!(stop = peek_at_stop(id_))) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > kPatience) return false;
      sleep_between_polls(waited);
    }
    if (stop == wanted_stop || stop == 0) return stop == wanted_stop;
  }
}

std::optional<int64_t> StoppedThread::call(const SystemCall& call, int descriptor) {
  user_regs_struct now = registers_;
  now.rip = code_.value + (descriptor == kResult ? 0 : offset_of_entry(alloctrace_remote_call));
  now.rsp = frame_;
  now.orig_rax = ~0ULL;
  now.rbx = static_cast<uint64_t>(descriptor);
  now.rax = static_cast<uint64_t>(call.number);
  std::tie(now.rdi, now.rsi, now.rdx, now.r10, now.r8, now.r9) = std::tuple_cat(call.arguments);
  const bool is_made =
      ptrace(PTRACE_SETREGS, id_, 0L, &now) == 0 && run_until(PTRACE_SYSCALL, kSyscallStop) &&
      run_until(PTRACE_SYSCALL, kSyscallStop) && ptrace(PTRACE_GETREGS, id_, 0L, &now) == 0;
  return is_made ? std::optional(static_cast<int64_t>(now.rax)) : std::nullopt;
}

// Only from a stop like the first does the kernel go on to restart the thread's own call.
void StoppedThread::end_calls() {
  if (peek_at_stop(id_) != -kInterruptStop && !run_until(PTRACE_CONT, -kInterruptStop)) return;
  ptrace(PTRACE_SETSIGMASK, id_, sizeof signal_mask_, &signal_mask_);
  ptrace(PTRACE_SETREGS, id_, 0L, &registers_);
}

}  // namespace alloctrace::os
