// Writing records to the ring. abi/recorder.h explains its slots.
#pragma once

#include "inprocess/recorder/thread_state.h"

#define NO_STACK (~0ULL)

#pragma GCC visibility push(hidden)

enum send_result { SENT, STACK_IS_STALE, TRACER_IS_GONE };

enum send_result send_slowly(__u64 head, __u64 tail, __u64 stack);
void send_clock(void);

#pragma GCC visibility pop

// Whether no later stack has taken this one's ID.
static inline bool is_current_stack(__u64 stack) {
  return LOAD(session.stacks_sent) - stack <= STACK_IDS;
}

// A record that names `stack` is sent only while its ID holds. No record can come between the check
// and the swap, since it would take this very slot. A full ring makes the thread wait.
static inline enum send_result send_with_stack(__u64 head, __u64 tail, __u64 stack) {
  struct ring_cursor* cursor = &this_thread()->cursor;
  const __u64 position = cursor->position;
  struct word_pair* slot = &session.region->ring[position % RING_SLOTS];
  if (UNLIKELY(position >= cursor->end || cursor->ring_number != session.ring_number ||
               (stack != NO_STACK && !is_current_stack(stack)) ||
               !compare_and_swap_pair(slot, (struct word_pair){0, position / RING_SLOTS},
                                      (struct word_pair){head, tail}))) {
    return send_slowly(head, tail, stack);
  }
  cursor->position = position + 1;
  prefetch_for_writing(slot + 32);
  return SENT;
}

static inline bool send_record(__u64 head, __u64 tail) {
  return send_with_stack(head, tail, NO_STACK) == SENT;
}

// Call it before a record whose time matters. A clock costs more than a record, so only the first
// few in each of the tracer's ticks get a time of their own.
static inline void update_clock(void) {
  const struct process_state* process = session.process;
  if (UNLIKELY(LOAD(session.control->now_ns) != LOAD(process->tick_ns) ||
               LOAD(process->precise_times_left) != 0)) {
    send_clock();
  }
}

static inline void count_lost_event(void) { ADD(session.region->lost_events, 1); }
