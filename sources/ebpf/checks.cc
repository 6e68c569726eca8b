#include "sources/ebpf/checks.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "base/files.h"
#include "os/self.h"
#include "sources/ebpf/hold_server.h"
#include "sources/ebpf/page_fault_hook.h"
#include "sources/ebpf/perf_rings.h"
#include "sources/ebpf/programs.h"
#include "sources/ebpf/tracefs.h"

namespace alloctrace::ebpf {
namespace {

using Verdict = Check::Verdict;

constexpr ino_t kHostUserNamespace = 0xeffffffd;
constexpr uint32_t kUretprobeSyscall = 335;

Check check_kernel() {
  utsname system{};
  uname(&system);
  Check check{"kernel", Verdict::kPassed,
              fmt::format("Linux {} on {}", system.release, system.machine)};
  std::pair<int, int> version;
  std::sscanf(system.release, "%d.%d", &version.first, &version.second);
  // Distributions backport, so an older kernel is judged by the checks that follow.
  if (version < std::pair(6, 1)) {
    check.verdict = Verdict::kLimited;
    check.finding += "; older than 6.1, the oldest that is supported";
    check.remedy = "boot Linux 6.1 or newer";
  }
  return check;
}

Check check_btf() {
  if (access("/sys/kernel/btf/vmlinux", R_OK) == 0) {
    return {"BTF", Verdict::kPassed, "the kernel describes its types in /sys/kernel/btf/vmlinux"};
  }
  return {"BTF", Verdict::kFailed, "cannot read the kernel's types in /sys/kernel/btf/vmlinux",
          "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys"};
}

Check check_privileges() {
  const std::string remedy = "run it as root, with sudo; in a container, start that privileged";
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  syscall(SYS_capget, &header, sets.data());
  std::string missing;
  for (const auto& [bit, name] :
       {std::pair(CAP_SYS_ADMIN, " CAP_SYS_ADMIN"), std::pair(CAP_SYS_PTRACE, " CAP_SYS_PTRACE")}) {
    if ((sets[0].effective >> bit & 1) == 0) missing += name;
  }
  if (!missing.empty()) {
    return {"privileges", Verdict::kFailed,
            "tracing needs root privileges, and this process lacks" + missing, remedy};
  }
  struct stat users {};
  if (stat("/proc/self/ns/user", &users) == 0 && users.st_ino != kHostUserNamespace) {
    return {"privileges", Verdict::kFailed,
            "tracing needs root privileges on the host, not only in a user namespace", remedy};
  }
  return {"privileges", Verdict::kPassed, "has CAP_SYS_ADMIN and CAP_SYS_PTRACE"};
}

Check check_proc() {
  std::error_code unreadable;
  if (std::filesystem::read_symlink("/proc/self", unreadable) == std::to_string(getpid())) {
    return {"/proc", Verdict::kPassed, "shows this PID namespace"};
  }
  return {"/proc", Verdict::kFailed, "/proc is missing, or shows another PID namespace",
          "mount it: mount -t proc proc /proc (unshare has --mount-proc)"};
}

// The kernel stamps events by the host's clock, whatever the reader's time namespace.
Check check_clock() {
  if (!os::is_monotonic_clock_shifted()) return {"clock", Verdict::kPassed, "is the host's"};
  return {"clock", Verdict::kFailed, "this process's time namespace shifts the monotonic clock",
          "run it in the host's: nsenter --time --target 1"};
}

template <class T>
Check judge(const char* name, const Result<T>& trial, const char* finding, const char* remedy) {
  if (trial) return {name, Verdict::kPassed, finding};
  return {name, Verdict::kFailed, trial.error().message, remedy};
}

Check check_tracefs() {
  return judge("tracefs", Tracefs::open(), "uprobe events can be defined",
               "mount it: mount -t tracefs nodev /sys/kernel/tracing; the kernel needs "
               "CONFIG_UPROBE_EVENTS=y and must not be in lockdown=confidentiality");
}

Check check_perf() {
  return judge("perf events", PerfRings::open(), "mappings can be followed",
               "the kernel needs CONFIG_PERF_EVENTS=y; a seccomp policy must allow "
               "perf_event_open");
}

Check check_programs() {
  const auto attached =
      Programs::load(kPageBytes, MappingHook::kTracepoints, false)
          .and_then([](const auto& programs) {
            return programs->probe_program_fd()
                .and_then([&](int) { return PageFaultHook(programs->fault_program_fd()).attach(); })
                .and_then([&] { return programs->attach_hooks(); });
          });
  return judge("BPF", attached, "the programs load and attach",
               "the kernel needs CONFIG_BPF_SYSCALL, CONFIG_BPF_EVENTS and "
               "CONFIG_FTRACE_SYSCALLS; a seccomp policy must allow bpf");
}

Check check_return_probes() {
  if (return_probes_are_safe()) return {"return probes", Verdict::kPassed, "safe under seccomp"};
  return {"return probes", Verdict::kLimited,
          "this kernel's could kill a process under seccomp, so they stay off if you ask for them",
          "boot Linux 6.14, or a later update of this kernel"};
}

// Runs in a child. Called from anywhere but a return probe, the system call raises SIGILL or
// fails with ENXIO; the question is whether a filter gets to see it first.
[[noreturn]] void try_uretprobe_syscall() {
  std::signal(SIGILL, [](int) { _exit(0); });
  std::array<sock_filter, 4> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kUretprobeSyscall, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) _exit(1);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) _exit(errno == EINVAL ? 0 : 1);
  syscall(kUretprobeSyscall);
  _exit(errno == EDOM ? 1 : 0);
}

// Making the call would not tell: a filter of our own, such as the systemd unit's, answers first.
bool has_uretprobe_syscall() {
  const auto types = read_file("/sys/kernel/btf/vmlinux", size_t{64} << 20);
  return !types || types->find("sys_uretprobe") != std::string::npos;
}

bool succeeds_in_child(void (*trial)()) {
  // With no exit signal, its status is kept even if SIGCHLD is ignored.
  const auto child = static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0));
  if (child == 0) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    trial();
  }
  int status = 1;
  while (child > 0 && waitpid(child, &status, __WALL) < 0 && errno == EINTR) {
  }
  return status == 0;
}

Check check_priority() {
  if (succeeds_in_child([] { _exit(use_real_time_priority() ? 0 : 1); }))
    return {"priority", Verdict::kPassed, "real-time priority is allowed"};
  return {"priority", Verdict::kLimited,
          "without real-time priority the agent places no allocator probes, and a process that "
          "maps its own allocator may read the breakpoints of `run` or `capture`",
          "allow it: ulimit -r 1, LimitRTPRIO=1 or CAP_SYS_NICE"};
}

}  // namespace

bool return_probes_are_safe() {
  return !has_uretprobe_syscall() || succeeds_in_child(try_uretprobe_syscall);
}

std::vector<Check> run_checks() {
  std::vector<Check> checks{check_kernel(), check_btf(), check_proc(), check_clock(),
                            check_privileges()};
  const bool privileged = checks.back().verdict == Verdict::kPassed;
  for (const auto& [name, check] :
       {std::make_pair("tracefs", &check_tracefs), std::make_pair("perf events", &check_perf),
        std::make_pair("BPF", &check_programs)}) {
    checks.push_back(privileged ? check() : Check{name, Verdict::kNotTried, "needs privileges"});
  }
  checks.push_back(check_return_probes());
  checks.push_back(privileged ? check_priority()
                              : Check{"priority", Verdict::kNotTried, "needs privileges"});
  return checks;
}

Status check_basics() {
  for (const auto& [check, kind] : {std::pair(check_privileges(), ErrorKind::kDenied),
                                    {check_proc(), ErrorKind::kUnsupported},
                                    {check_clock(), ErrorKind::kUnsupported},
                                    {check_btf(), ErrorKind::kUnsupported}}) {
    if (check.verdict == Verdict::kFailed) return fail(kind, "{}; {}", check.finding, check.remedy);
  }
  return {};
}

}  // namespace alloctrace::ebpf
