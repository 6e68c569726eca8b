// Reading the current thread's stack, a window at a time: each read costs as much as many frames.
#pragma once

#include "abi/unwind_step.h"
#include "bpf/programs/threads.h"

// A function saves its caller's registers just below its return address.
enum { SAVED_WORDS = 8, SAVED_BYTES = SAVED_WORDS * 8 };

// Where a window begins that holds `address` and the saved registers below it.
static __always_inline __u64 window_start_for(__u64 address) {
  const __u64 in_page = address % PAGE_BYTES & ~7;
  return (address & ~7) - (in_page < SAVED_BYTES - 8 ? in_page : SAVED_BYTES - 8);
}

// It ends with its page, since the next may not be readable.
static __always_inline void read_stack_window(struct unwind_memory* memory, __u64 start) {
  __u64 size = PAGE_BYTES - start % PAGE_BYTES;
  if (size > STACK_WINDOW_BYTES) size = STACK_WINDOW_BYTES;
  barrier_var(size);
  memory->start = start;
  memory->size = 0;
  if (size <= STACK_WINDOW_BYTES && !bpf_probe_read_user(memory->bytes, size, (void*)start))
    memory->size = size;
}

__noinline int read_stack_word(struct unwind_memory* memory, __u64 address, __u64* word) {
  if (!memory || !word) return 0;
  if (address - memory->start >= memory->size) read_stack_window(memory, window_start_for(address));
  __u64 offset = address - memory->start;
  barrier_var(offset);
  if (memory->size == 0 || offset >= STACK_WINDOW_BYTES) return 0;
  *word = *(__u64*)&memory->bytes[offset];
  return 1;
}

static int unwind_read(struct unwind_memory* memory, __u64 address, __u32 bytes, __u64* word) {
  if (address & (bytes - 1) || !read_stack_word(memory, address, word)) return 0;
  if (bytes == 4) *word = (__u32)*word;
  return 1;
}
