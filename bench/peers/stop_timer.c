// stop_timer THREADS: all but one of its threads sleep and allocate by turns. On SIGTERM it prints
// the milliseconds of the longest time for which the one that spins was put to sleep.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t is_over;

static void end(int number) { is_over = number; }

static void* work(void* unused) {
  for (;; usleep(50000)) {
    void* volatile block = malloc(64);
    free(block);
  }
  return unused;
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// Being preempted does not count among these.
static long count_sleeps(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

int main(int argc, char** argv) {
  signal(SIGTERM, end);
  for (long i = argc == 2 ? strtol(argv[1], NULL, 10) : 0; i > 1; i--) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) != 0) return 1;
  }
  double longest = 0;
  double before = now_ms();
  for (long sleeps = count_sleeps(); !is_over;) {
    const double now = now_ms();
    const long later = count_sleeps();
    if (later != sleeps && now_ms() - before > longest) longest = now_ms() - before;
    sleeps = later;
    before = now;
  }
  printf("%.3f\n", longest);
  return 0;
}
