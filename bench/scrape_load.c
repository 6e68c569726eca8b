// Usage: scrape_load PROCESSES STACKS
//
// Forks the processes. At the first line of input, each allocates and touches memory from so many
// stacks that no other has, 20 frames deep among 4,096 functions. It then prints "allocated".
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { kFunctions = 4096, kDepth = 16 };  // with main and libc's, 20 frames

typedef void Step(uint64_t path, int depth);
static Step* const steps[kFunctions];
static char* volatile block;

static inline __attribute__((always_inline)) void go_on(uint64_t path, int depth) {
  // The outer frames are among a few, as in a real program.
  const unsigned choices = depth < kDepth / 2 ? 4 : kFunctions;
  if (depth == kDepth) {
    *(block = malloc(4000)) = 1;
  } else {
    steps[(path >> 40) % choices](path * 6364136223846793005U + 1442695040888963407U, depth + 1);
  }
  __asm__ volatile("");  // no tail call
}

// clang-format off
#define TIMES_4(f, n) f(n##0) f(n##1) f(n##2) f(n##3)
#define TIMES_16(f, n) TIMES_4(f, n##0) TIMES_4(f, n##1) TIMES_4(f, n##2) TIMES_4(f, n##3)
#define TIMES_64(f, n) TIMES_16(f, n##0) TIMES_16(f, n##1) TIMES_16(f, n##2) TIMES_16(f, n##3)
#define TIMES_256(f, n) TIMES_64(f, n##0) TIMES_64(f, n##1) TIMES_64(f, n##2) TIMES_64(f, n##3)
#define TIMES_1024(f, n) TIMES_256(f, n##0) TIMES_256(f, n##1) TIMES_256(f, n##2) TIMES_256(f, n##3)
#define TIMES_4096(f) TIMES_1024(f, 0) TIMES_1024(f, 1) TIMES_1024(f, 2) TIMES_1024(f, 3)
#define DEFINE(n) static void handle_request_part_##n(uint64_t path, int depth) { go_on(path, depth); }
#define NAME(n) handle_request_part_##n,
TIMES_4096(DEFINE)
static Step* const steps[kFunctions] = {TIMES_4096(NAME)};
// clang-format on

int main(int argc, char** argv) {
  int start[2];
  int done[2];
  if (argc != 3 || pipe(start) != 0 || pipe(done) != 0) return 2;
  const int processes = atoi(argv[1]);
  const int stacks = atoi(argv[2]);
  char byte = 0;
  for (int i = 0; i < processes; ++i) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    char name[16];
    snprintf(name, sizeof name, "worker-%d", i % 50);
    prctl(PR_SET_NAME, name);
    if (read(start[0], &byte, 1) != 1) return 1;
    for (int j = 0; j < stacks; ++j) go_on((uint64_t)(i * stacks + j + 1) * 0x9e3779b97f4a7c15U, 0);
    if (write(done[1], &byte, 1) != 1) return 1;
    pause();
  }
  if (getchar() == EOF) return 1;
  for (int i = 0; i < processes; ++i) {
    if (write(start[1], &byte, 1) != 1 || read(done[0], &byte, 1) != 1) return 1;
  }
  puts("allocated");
  fflush(stdout);
  pause();
}
