// malloc_loop THREADS: reads a number, and each thread then makes so many pairs of malloc and free,
// 16 calls deep. It prints the nanoseconds for a pair.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_THREADS = 64 };

static long pairs;

__attribute__((noinline)) static void level16(void) {
  for (long i = pairs; i > 0; i--) {
    void* block = malloc(64);
    __asm__ volatile("" : "+r"(block));
    free(block);
  }
}

// Each level is a function of its own, and the asm keeps its call from becoming a jump.
#define LEVEL(number, next)                                   \
  __attribute__((noinline)) static void level##number(void) { \
    level##next();                                            \
    __asm__ volatile("");                                     \
  }

// clang-format off
LEVEL(15, 16) LEVEL(14, 15) LEVEL(13, 14) LEVEL(12, 13) LEVEL(11, 12)
LEVEL(10, 11) LEVEL(9, 10)  LEVEL(8, 9)   LEVEL(7, 8)   LEVEL(6, 7)
LEVEL(5, 6)   LEVEL(4, 5)   LEVEL(3, 4)   LEVEL(2, 3)   LEVEL(1, 2)

static void* work(void* unused) {
  level1();
  return unused;
}
// clang-format on

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int argc, char** argv) {
  const long threads = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  for (char line[32]; pairs == 0 && fgets(line, sizeof line, stdin);)
    pairs = strtol(line, NULL, 10);
  if (threads < 1 || threads > MAX_THREADS || pairs < 1) return 2;
  static pthread_t others[MAX_THREADS];
  const double start = now_ns();
  for (long i = 1; i < threads; i++) {
    if (pthread_create(&others[i], NULL, work, NULL) != 0) return 1;
  }
  work(NULL);
  for (long i = 1; i < threads; i++) pthread_join(others[i], NULL);
  printf("pair %.3f\n", (now_ns() - start) / (double)pairs);
  return 0;
}
