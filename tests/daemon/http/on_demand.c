// Allocates only when it is told to, and keeps its own totals.
//
// Each line of input, "KEPT CHURNED BYTES", has it keep KEPT blocks of BYTES and allocate and
// free CHURNED more. It answers "step N: ALLOCATIONS LIVE_BYTES;" with its totals so far.
// It also takes "name TEXT", "hide" (stop being dumpable) and "exec PROGRAM".
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static void* volatile last_block;
static size_t allocations;
static size_t live_bytes;

__attribute__((noinline)) static void keep_block(size_t bytes) {
  last_block = malloc(bytes);
  for (size_t at = 0; at < bytes; at += 4096) ((volatile char*)last_block)[at] = 1;
  ++allocations;
  live_bytes += bytes;
}

__attribute__((noinline)) static void churn_block(size_t bytes) {
  last_block = malloc(bytes);
  ++allocations;
  free(last_block);
}

int main(void) {
  static char input[BUFSIZ];
  static char output[BUFSIZ];
  setvbuf(stdin, input, _IOLBF, sizeof input);  // or stdio would allocate them
  setvbuf(stdout, output, _IOLBF, sizeof output);
  printf("malloc is at %p; ready\n", (void*)malloc);

  char line[4096];
  for (int step = 1; fgets(line, sizeof line, stdin) != NULL; ++step) {
    line[strcspn(line, "\n")] = '\0';
    if (strncmp(line, "name ", 5) == 0) prctl(PR_SET_NAME, line + 5);
    if (strcmp(line, "hide") == 0) prctl(PR_SET_DUMPABLE, 0);
    if (strncmp(line, "exec ", 5) == 0) return execl(line + 5, line + 5, (char*)NULL);
    size_t kept = 0;
    size_t churned = 0;
    size_t bytes = 0;
    sscanf(line, "%zu %zu %zu", &kept, &churned, &bytes);
    for (size_t i = 0; i < kept; ++i) keep_block(bytes);
    for (size_t i = 0; i < churned; ++i) churn_block(bytes);
    printf("step %d: %zu %zu;\n", step, allocations, live_bytes);
  }
  return 0;
}
