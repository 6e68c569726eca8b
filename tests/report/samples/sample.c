// The program behind v1-run.alloctrace (`run --leaks`) and, with an argument, v1-dump.alloctrace
// (the agent's dump of its death).
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void* volatile kept;

static void lose_blocks(void) {
  for (int i = 0; i < 10; i++) kept = malloc(1000);
}

static void keep_block(void) { kept = malloc(777); }
static void borrow_block(void) { free(malloc(50000)); }

static void fill_pages(void) {
  enum { BYTES = 16 << 20 };
  memset(mmap(NULL, BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, BYTES);
}

static void ask_too_much(void) {
  (void)mmap(NULL, 1UL << 60, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(int argc, char** argv) {
  lose_blocks();
  keep_block();
  borrow_block();
  fill_pages();
  ask_too_much();
  return argc > 1 && argv[1] ? raise(SIGABRT) : 0;
}
