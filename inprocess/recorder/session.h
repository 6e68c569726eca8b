// The recorder's connection to the tracer. abi/recorder.h has the overview.
//
// No allocator hook waits for a lock, so a signal handler, a longjmp or a fork can come at
// any instruction. After it has connected, its only system call is futex. A process that has
// installed a seccomp filter is "confined", and there it makes none at all: it spins where it would
// sleep.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi/recorder.h"
#include "machine.h"

// For words that other threads, or the tracer, change.
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_fetch_add(&(place), (value), __ATOMIC_SEQ_CST)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum session_state {
  SESSION_FORKED,  // nobody has noticed yet
  SESSION_CONNECTING,
  SESSION_RECORDING,
  SESSION_STOPPED,      // the tracer has put probes in; it still answers questions
  SESSION_UNCONNECTED,  // the region is an ancestor's
};

// The kernel zeroes this in a child, however that was forked.
struct process_state {
  enum session_state state;
  bool is_caching_stack;  // a thread is adding to the stack cache
  bool is_changing_environ;
  __u64 position_hint __attribute__((aligned(64)));  // every slot of the ring before it is filled
  __u64 tick_ns __attribute__((aligned(64)));        // the tracer's clock, when it was last sent
  __u32 precise_times_left;                          // in that tick
};

struct session {
  struct process_state* process;
  struct recorder_control* control;
  struct recorder_region* region;  // a child maps its own at the same address
  __u32 image;
  __u32 sample_bytes;
  uintptr_t initial_sp;
  bool is_confined;
  bool children_stay_stopped;
  struct recorder_address address;
};

#pragma GCC visibility push(hidden)

extern struct session session;

// After an exec. `address` is the value of RECORDER_VARIABLE. False if the tracer cannot be
// reached.
bool open_session(const char* address, struct recorder_welcome* welcome);

// Tells the tracer what was hooked, and waits for it to put in any probes. False if the program
// must be left alone.
bool begin_recording(struct recorder_start start);

// For pthread_atfork. The last is also for a child that no handler has told of its fork.
void before_fork(void);
void after_fork_in_parent(void);
void after_fork_in_child(void);

// Call it before the process installs a seccomp filter.
void confine(void);

// A filter may also come by an inline system call, so the tracer is asked before any call but
// futex.
bool may_be_confined(void);

// Zeroed memory that the program's allocator has no part in. Null if there is none.
void* map_private(size_t bytes);

enum session_state update_state(void);

#pragma GCC visibility pop

static inline bool is_recording(void) {
  return __builtin_expect(
             LOAD(session.process->state) == SESSION_RECORDING && !LOAD(session.region->stop), 1) ||
         update_state() == SESSION_RECORDING;
}

// Whether the region is this process's own.
static inline bool is_connected(void) {
  const enum session_state state = update_state();
  return state == SESSION_RECORDING || state == SESSION_STOPPED;
}
