// Injected code has no thread-local storage, so it finds a thread's state by the thread's pointer.
// An entry is never given up: libc gives the next thread the same pointer.
#pragma once

enum { THREAD_BITS = 14, THREAD_ENTRY_BITS = 8, THREAD_HASH_FACTOR = 0x61c88647 };

struct thread_entry {
  struct thread_state state;
} __attribute__((aligned(1 << THREAD_ENTRY_BITS)));

#pragma GCC visibility push(hidden)

extern struct thread_entry thread_table[1 << THREAD_BITS];

// When the table has no room, threads share a state that has no owner.
struct thread_state* find_thread_slowly(void);

#pragma GCC visibility pop

static inline __u32 home_of_thread(uintptr_t pointer) {
  return (__u32)pointer * THREAD_HASH_FACTOR >> (32 - THREAD_BITS);
}

static inline struct thread_state* this_thread(void) {
  const uintptr_t pointer = (uintptr_t)__builtin_thread_pointer();
  struct thread_state* home = &thread_table[home_of_thread(pointer)].state;
  return UNLIKELY(home->owner != pointer) ? find_thread_slowly() : home;
}
