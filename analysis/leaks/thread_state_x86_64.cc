#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

#include "analysis/leaks/thread_state.h"

namespace alloctrace::leaks {
namespace {

constexpr uint64_t kCodeSegmentOf64Bits = 0x33;
constexpr uint64_t kRedZoneBytes = 128;
constexpr int64_t kExitOf32Bits = 1;
constexpr int64_t kExitGroupOf32Bits = 252;

}  // namespace

std::optional<ThreadState> read_thread_state(pid_t thread) {
  user_regs_struct r{};
  if (ptrace(PTRACE_GETREGS, thread, 0L, &r) != 0) return std::nullopt;
  ThreadState state{.stack_pointer = r.rsp,
                    .thread_pointer = r.fs_base,
                    .registers = {r.rbx, r.rbp, r.r12, r.r13, r.r14, r.r15, r.fs_base, r.gs_base}};
  const bool is_64_bit = r.cs == kCodeSegmentOf64Bits;
  const auto call = static_cast<int64_t>(r.orig_rax);
  if (call == (is_64_bit ? SYS_exit_group : kExitGroupOf32Bits)) {
    state.exit_kind = ThreadState::ExitKind::kProcess;
  } else if (call == (is_64_bit ? SYS_exit : kExitOf32Bits)) {
    state.exit_kind = ThreadState::ExitKind::kThread;
  } else {
    // In a thread that called exit these hold only left-overs.
    state.registers.insert(state.registers.end(),
                           {r.rax, r.rcx, r.rdx, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.rsp});
    if (call < 0) state.red_zone_bytes = kRedZoneBytes;
  }
  return state;
}

}  // namespace alloctrace::leaks
