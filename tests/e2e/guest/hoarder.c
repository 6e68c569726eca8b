// A service for the agent to watch. It obeys each letter of its input, then writes it back.
#include "tests/e2e/guest/hoarder.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096 };

static char* small_pages;
static void* volatile last_block;

static inline __attribute__((always_inline)) char* hoard(int advice) {
  char* memory =
      mmap(NULL, HOARD_MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || madvise(memory, HOARD_MAPPED_BYTES, advice) != 0) abort();
  for (size_t offset = 0; offset < HOARD_TOUCHED_BYTES; offset += PAGE_BYTES) memory[offset] = 1;
  return memory;
}

__attribute__((noinline)) void hoard_small_pages(void) { small_pages = hoard(MADV_NOHUGEPAGE); }

__attribute__((noinline)) void hoard_huge_pages(void) { last_block = hoard(MADV_HUGEPAGE); }

__attribute__((noinline)) void hoard_blocks(void) {
  for (int i = 0; i < HOARD_BLOCKS; i++) last_block = malloc(HOARD_BLOCK_BYTES);
}

int main(void) {
  char order = 0;
  while (read(STDIN_FILENO, &order, 1) == 1) {
    if (order == HOARD_SMALL_PAGES) hoard_small_pages();
    if (order == HOARD_HUGE_PAGES) hoard_huge_pages();
    if (order == HOARD_HEAP) hoard_blocks();
    if (order == HOARD_SWAP && madvise(small_pages, HOARD_SWAPPED_BYTES, MADV_PAGEOUT)) return 1;
    if (write(STDOUT_FILENO, &order, 1) != 1) return 1;
  }
  return 0;
}
