// The recorder's connection to the tracer. abi/recorder.h has the overview.
//
// No allocator hook waits for a lock, so a signal handler, a longjmp or a fork can come at
// any instruction. After it has connected, its only system call is futex. A process that has
// installed a seccomp filter is "confined", and there it makes none at all: it spins where it would
// sleep.
//
// Some files of this folder are built a second time, with INJECTED as 1, for inprocess/injected/.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi/injected.h"
#include "machine.h"

// For words that other threads, or the tracer, change.
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_fetch_add(&(place), (value), __ATOMIC_SEQ_CST)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#pragma GCC visibility push(hidden)

#if INJECTED
extern struct injected_header injected_header;
extern struct injected_state injected_state;
#define session injected_state.session
#else
extern struct session session;
#endif

// After an exec. `address` is the value of RECORDER_VARIABLE. False if the tracer cannot be
// reached.
bool open_session(const char* address);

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

// There must be a session.thread_id_offset.
static inline __u32 id_of_thread(uintptr_t descriptor) {
  return *(const volatile __u32*)(descriptor + session.thread_id_offset);
}

// Otherwise 0.
static inline __u64 ticks_if_allowed(void) { return LOAD(session.has_no_ticks) ? 0 : read_ticks(); }
