// What the recorder's files expect of their surroundings, where there is no libc.
#include <sys/syscall.h>

#include "inprocess/recorder/clock.h"
#include "inprocess/recorder/thread_state.h"

enum { MAX_THREAD_PROBES = 64 };

struct injected_header injected_header;
struct injected_state injected_state;
struct thread_entry thread_table[1 << THREAD_BITS];

static_assert(sizeof(struct thread_entry) == 1 << THREAD_ENTRY_BITS, "trampolines rely on it");

struct thread_state* find_thread_slowly(void) {
  static struct thread_state shared;
  const uintptr_t pointer = (uintptr_t)__builtin_thread_pointer();
  for (__u32 probe = 0; probe < MAX_THREAD_PROBES; ++probe) {
    struct thread_state* thread = &thread_table[home_of_thread(pointer) ^ probe].state;
    uintptr_t owner = LOAD(thread->owner);
    if (!owner && __atomic_compare_exchange_n(&thread->owner, &owner, pointer, false,
                                              __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
      return thread;
    }
    if (owner == pointer) return thread;
  }
  return &shared;
}

// Only the tracer starts it, so a child stays as the fork left it.
enum session_state update_state(void) {
  const enum session_state state = LOAD(session.process->state);
  return state == SESSION_RECORDING && LOAD(session.region->stop) ? SESSION_UNCONNECTED : state;
}

bool read_precise_clock(struct timespec* now) {
  return !LOAD(session.is_confined) &&
         raw_syscall(SYS_clock_gettime, CLOCK_MONOTONIC, (long)now, 0, 0, 0, 0) == 0;
}

void* memset(void* place, int byte, size_t bytes) {
  for (volatile char* next = place; bytes > 0; --bytes) *next++ = (char)byte;
  return place;
}
