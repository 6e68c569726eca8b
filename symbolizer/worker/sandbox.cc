#include "symbolizer/worker/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>
#include <initializer_list>

#include "base/addresses.h"
#include "base/c_handle.h"
#include "base/files.h"
#include "symbolizer/worker/launch.h"

namespace alloctrace::symbolizer {
namespace {

constexpr uid_t kNobody = 65534;

// RLIMIT_DATA leaves out read-only file mappings, so a large file costs nothing. It is set
// relative to the present, since AddressSanitizer starts with terabytes of shadow.
Status limit_resources(uint64_t memory_bytes) {
  const auto statm = read_file("/proc/self/statm", kPageBytes);
  if (!statm) return fail(statm.error());
  unsigned long data_pages = 0;
  if (std::sscanf(statm->c_str(), "%*u %*u %*u %*u %*u %lu", &data_pages) != 1) {
    return fail(ErrorKind::kSystem, "cannot understand /proc/self/statm");
  }
  rlimit data{};
  getrlimit(RLIMIT_DATA, &data);
  data.rlim_max = std::min<rlim_t>(data.rlim_max, data_pages * kPageBytes + memory_bytes);
  data.rlim_cur = data.rlim_max;
  const rlimit none{};
  if (setrlimit(RLIMIT_DATA, &data) != 0 || setrlimit(RLIMIT_CORE, &none) != 0) {
    return fail_errno("cannot limit its memory");
  }
  return {};
}

// A root without it, as in an unprivileged container, is given no other user's files.
bool may_trace_others() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) != 0 || (sets[0].effective >> CAP_SYS_PTRACE & 1) != 0;
}

Status become_nobody() {
  // EINVAL: a user namespace without that user, whose root is an ordinary user outside.
  if (setresgid(kNobody, kNobody, kNobody) != 0 && (errno == EINVAL || !may_trace_others()))
    return {};
  if (getegid() != kNobody || setgroups(0, nullptr) != 0 ||
      setresuid(kNobody, kNobody, kNobody) != 0) {
    return fail_errno("cannot become user nobody, which takes CAP_SETUID and CAP_SETGID");
  }
  return {};
}

Status drop_privileges() {
  if (getuid() == 0 || geteuid() == 0) {
    if (auto became = become_nobody(); !became) return became;
  }
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
  if (syscall(SYS_capset, &header, none) != 0) return fail_errno("cannot drop its capabilities");
  if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
    return fail_errno("cannot give up gaining privileges");
  }
  return {};
}

scmp_arg_cmp equals(unsigned argument, uint64_t value) { return {argument, SCMP_CMP_EQ, value, 0}; }
scmp_arg_cmp lacks(unsigned argument, uint64_t bits) {
  return {argument, SCMP_CMP_MASKED_EQ, bits, 0};
}

Status filter_system_calls() {
  const CHandle<void, seccomp_release> filter(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
  int error = filter ? 0 : -ENOMEM;
  const auto allow = [&](int call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    if (error != 0) return;
    error = seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call,
                                   static_cast<unsigned>(conditions.size()), conditions.begin());
  };

  for (const int call :
       {SCMP_SYS(read),           SCMP_SYS(pread64),      SCMP_SYS(lseek),
        SCMP_SYS(fstat),          SCMP_SYS(dup),          SCMP_SYS(close),
        SCMP_SYS(poll),           SCMP_SYS(ppoll),        SCMP_SYS(brk),
        SCMP_SYS(munmap),         SCMP_SYS(mremap),       SCMP_SYS(madvise),
        SCMP_SYS(futex),          SCMP_SYS(getpid),       SCMP_SYS(gettid),
        SCMP_SYS(getrandom),      SCMP_SYS(sysinfo),      SCMP_SYS(clock_gettime),
        SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn), SCMP_SYS(restart_syscall),
        SCMP_SYS(exit_group)}) {
    allow(call);
  }
  allow(SCMP_SYS(recvmsg), {equals(0, kWorkerSocket)});
  allow(SCMP_SYS(sendmsg), {equals(0, kWorkerSocket)});
  // A shared mapping would escape the memory cap, or write to a file.
  allow(SCMP_SYS(mmap), {lacks(2, PROT_EXEC), lacks(3, MAP_SHARED | MAP_GROWSDOWN)});
  allow(SCMP_SYS(mprotect), {lacks(2, PROT_EXEC)});
  allow(SCMP_SYS(newfstatat), {equals(3, AT_EMPTY_PATH)});  // glibc's fstat()
  allow(SCMP_SYS(tgkill), {equals(0, getpid())});           // abort()
  for (const int command : {F_GETFD, F_SETFD, F_GETFL, F_DUPFD, F_DUPFD_CLOEXEC}) {
    allow(SCMP_SYS(fcntl), {equals(1, command)});
  }
  if (kIsSanitized) {
    for (const int call : {SCMP_SYS(write), SCMP_SYS(pipe), SCMP_SYS(pipe2), SCMP_SYS(sigaltstack),
                           SCMP_SYS(sched_yield)}) {
      allow(call);
    }
  }

  if (error == 0) error = seccomp_load(filter.get());
  if (error != 0) return fail(system_error(-error, "cannot install its seccomp filter"));
  return {};
}

}  // namespace

Status enter_sandbox(uint64_t memory_bytes) {
  if (chdir("/") != 0) return fail_errno("cannot leave the working folder");
  return limit_resources(memory_bytes).and_then(drop_privileges).and_then(filter_system_calls);
}

}  // namespace alloctrace::symbolizer
