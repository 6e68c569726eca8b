// The calls after which a process may no longer make any system call that it likes.
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum confinement { NOT_CONFINED, CONFINED, CONFINED_WITHOUT_TICKS };

// A null filter only asks whether the kernel has them. Without the time stamp counter, reading the
// clock faults.
static inline enum confinement confinement_by_prctl(int option, int mode, long filter) {
  if ((option == PR_SET_SECCOMP && mode == SECCOMP_MODE_STRICT) ||
      (option == PR_SET_TSC && mode == PR_TSC_SIGSEGV)) {
    return CONFINED_WITHOUT_TICKS;
  }
  return (option == PR_SET_SECCOMP && filter) || (option == PR_SET_SYSCALL_USER_DISPATCH && mode)
             ? CONFINED
             : NOT_CONFINED;
}

static inline enum confinement confinement_by_syscall(long number, int a, int b, long c) {
  if (number == SYS_prctl) return confinement_by_prctl(a, b, c);
  if (number != SYS_seccomp) return NOT_CONFINED;
  if (a == SECCOMP_SET_MODE_STRICT && !b) return CONFINED_WITHOUT_TICKS;
  return a == SECCOMP_SET_MODE_FILTER && c ? CONFINED : NOT_CONFINED;
}
