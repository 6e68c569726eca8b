// Leaks slowly, and as fast as it can after SIGUSR1. With an argument, it leaks a few blocks and
// ends.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SESSION_BYTES = 4000, FEW = 100 };

static volatile sig_atomic_t is_hurried;
static void* volatile last_session;

static void hurry(int number) { is_hurried = number; }

__attribute__((noinline)) static void keep_session(void) {
  last_session = memset(malloc(SESSION_BYTES), 1, SESSION_BYTES);
}

int main(int count, char** arguments) {
  signal(SIGUSR1, hurry);
  printf("%s is ready\n", arguments[0]);
  fflush(stdout);
  for (long kept = 0; count == 1 || kept < FEW; kept++) {
    keep_session();
    if (count == 1 && !is_hurried) usleep(100000);
  }
  return 0;
}
