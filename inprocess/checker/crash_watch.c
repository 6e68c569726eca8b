#include "inprocess/checker/crash_watch.h"

#include <signal.h>
#include <sys/syscall.h>

#include "inprocess/recorder/session.h"

typedef void (*handler)(int);
typedef handler signal_function(int, handler);

static struct {
  int (*sigaction)(int, const struct sigaction*, struct sigaction*);
  signal_function *signal, *sysv_signal;
} original;

static void (*pending)(void);

static bool is_crash(int number) {
  return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
         number == SIGABRT;
}

// A fault comes again when the handler returns, and then finds the default action.
static void on_crash(int number, siginfo_t* info, void* context) {
  (void)context;
  void (*before_death)(void) = __atomic_exchange_n(&pending, NULL, __ATOMIC_SEQ_CST);
  if (before_death) before_death();
  if (info->si_code > 0) return;
  raw_syscall(SYS_tkill, raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0), number, 0, 0, 0, 0);
}

static const struct sigaction OURS = {.sa_sigaction = on_crash,
                                      .sa_flags = SA_SIGINFO | SA_RESETHAND | SA_ONSTACK};

static int on_sigaction(int number, const struct sigaction* wanted, struct sigaction* old) {
  if (is_crash(number) && wanted && wanted->sa_handler == SIG_DFL) wanted = &OURS;
  const int result = original.sigaction(number, wanted, old);
  if (result == 0 && old && old->sa_handler == OURS.sa_handler)
    *old = (struct sigaction){.sa_handler = SIG_DFL};
  return result;
}

static handler set_handler(signal_function* function, int number, handler wanted) {
  const handler old = function(number, wanted);
  if (is_crash(number) && wanted == SIG_DFL) original.sigaction(number, &OURS, NULL);
  return old == OURS.sa_handler ? SIG_DFL : old;
}

static handler on_signal(int number, handler wanted) {
  return set_handler(original.signal, number, wanted);
}

static handler on_sysv_signal(int number, handler wanted) {
  return set_handler(original.sysv_signal, number, wanted);
}

const struct libc_hook signal_hooks[] = {{"sigaction", on_sigaction, &original.sigaction},
                                         {"signal", on_signal, &original.signal},
                                         {"bsd_signal", on_signal},
                                         {"__sysv_signal", on_sysv_signal, &original.sysv_signal},
                                         {"sysv_signal", on_sysv_signal},
                                         {NULL}};

void watch_for_crashes(void (*before_death)(void)) {
  pending = before_death;
  for (int number = 1; number <= SIGSEGV; ++number) {
    struct sigaction present;
    if (is_crash(number) && original.sigaction(number, NULL, &present) == 0 &&
        present.sa_handler == SIG_DFL) {
      original.sigaction(number, &OURS, NULL);
    }
  }
}
