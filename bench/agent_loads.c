// The loads of bench/agent.sh and bench/scale.sh.
//
//   agent_loads serve       for each line (malloc, syscall or fault), prints the ns of one step
//   agent_loads crowd N     keeps N children that each allocate a little once a second
//   agent_loads churn RATE  starts RATE short programs a second
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void* volatile kept;

static double cpu_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static long allocate(void) {
  enum { PAIRS = 1000000 };
  for (int i = 0; i < PAIRS; i++) {
    kept = malloc(64);
    free(kept);
  }
  return PAIRS;
}

static long call_kernel(void) {
  enum { CALLS = 30000 };
  for (int i = 0; i < CALLS; i++) syscall(SYS_getppid);
  return CALLS;
}

static long fault(void) {
  enum { PAGES = 4096, ROUNDS = 2, PAGE = 4096 };
  for (int round = 0; round < ROUNDS; round++) {
    char* pages = mmap(NULL, PAGES * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, PAGES * PAGE, MADV_NOHUGEPAGE);
    for (long i = 0; i < PAGES; i++) ((volatile char*)pages)[i * PAGE] = 1;
    munmap(pages, PAGES * PAGE);
  }
  return PAGES * ROUNDS;
}

static void serve(void) {
  for (char line[32]; fgets(line, sizeof line, stdin);) {
    const double start = cpu_ns();
    const long steps = line[0] == 'm' ? allocate() : line[0] == 's' ? call_kernel() : fault();
    printf("%.3f\n", (cpu_ns() - start) / (double)steps);
    fflush(stdout);
  }
}

static void crowd(int count) {
  for (int i = 0; i < count; i++) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    enum { BYTES = 64 << 10 };
    for (void* block = NULL;; sleep(1)) {
      free(block);
      kept = block = memset(malloc(BYTES), 1, BYTES);
    }
  }
  pause();
}

static void churn(int rate) {
  char* const command[] = {"/bin/true", NULL};
  struct timespec next;
  clock_gettime(CLOCK_MONOTONIC, &next);
  for (pid_t child; posix_spawn(&child, command[0], NULL, NULL, command, NULL) == 0;) {
    waitpid(child, NULL, 0);
    next.tv_nsec += 1000000000 / rate;
    next.tv_sec += next.tv_nsec / 1000000000;
    next.tv_nsec %= 1000000000;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
  }
}

int main(int argc, char** argv) {
  if (argc == 3 && strcmp(argv[1], "crowd") == 0) {
    crowd(atoi(argv[2]));
  } else if (argc == 3 && strcmp(argv[1], "churn") == 0) {
    churn(atoi(argv[2]));
  } else {
    serve();
  }
  return 0;
}
