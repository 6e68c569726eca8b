// What the recorder needs of the processor.
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>

#include "abi/recorder.h"

#define VDSO_CLOCK_GETTIME "__vdso_clock_gettime"

// What a thunk leaves on the stack (see thunks.c), from the lowest address up.
struct call_frame {
  uintptr_t arguments[7];  // numbered from 1, as in struct probe_site; the first word is 0
  uintptr_t bx, fp;
#if INJECTED
  uintptr_t scratch[4];
#endif
  uintptr_t return_address;
};

enum { THUNK_BYTES = 16 };

// The red zone, the kernel's frame and the least state that it saves with XSAVE.
enum { SMALLEST_SIGNAL_FRAME_BYTES = 128 + 440 + 832 };

// It leaves errno alone, and passes any library that stands in front of libc's wrappers.
static inline long raw_syscall(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

static inline bool compare_and_swap_pair(struct word_pair* place, struct word_pair expected,
                                         struct word_pair wanted) {
  bool swapped = false;
  __asm__ volatile("lock cmpxchg16b %1"
                   : "=@ccz"(swapped), "+m"(*place), "+a"(expected.head), "+d"(expected.tail)
                   : "b"(wanted.head), "c"(wanted.tail)
                   : "memory");
  return swapped;
}

static inline void prefetch_for_writing(const void* address) {
  __asm__ volatile("prefetchw %a0" : : "p"(address));
}

static inline __u64 read_ticks(void) {
  __u32 low = 0, high = 0;
  __asm__ volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
  return (__u64)high << 32 | low;
}

static inline void pause_in_spin(void) { __builtin_ia32_pause(); }

// In glibc and musl, the thread's descriptor lies at the top of its stack.
static inline uintptr_t top_of_thread_stack(void) { return (uintptr_t)__builtin_thread_pointer(); }

// Whether a relocation of this type leaves a function's address in its slot.
static inline bool holds_address(uint32_t type) {
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
}
