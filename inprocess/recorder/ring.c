#include "inprocess/recorder/ring.h"

#include "inprocess/recorder/clock.h"
#include "inprocess/recorder/waiting.h"

enum {
  HINT_INTERVAL = 64,  // slots between a thread's visits to the shared hint
  PRECISE_TIMES_PER_TICK = 64,
  LONGEST_TICK_NS = 1000000000,
};

static __u64 later(__u64 a, __u64 b) { return a > b ? a : b; }

static bool await_room(__u64 position) {
  struct recorder_region* region = session.region;
  for (struct patience patience = {0};;) {
    const __u32 progress = LOAD(region->progress);
    if (position < LOAD(region->consumed) + RING_SLOTS) return true;
    if (LOAD(region->abandoned) || tracer_is_stalled()) return false;
    STORE(region->awaited_slot, position);
    ring_doorbell();
    if (!await_progress(progress, &patience)) return false;
  }
}

// Slots are filled in order, so all before a filled one are filled too. A signal handler may change
// the cursor at any moment, but only to other values that are true.
enum send_result send_slowly(__u64 head, __u64 tail, __u64 stack) {
  struct recorder_region* region = session.region;
  struct ring_cursor* cursor = &this_thread()->cursor;
  if (cursor->ring_number != session.ring_number)
    *cursor = (struct ring_cursor){0, 0, session.ring_number};
  for (__u64 position = cursor->position, end = cursor->end;; ++position) {
    if (position >= end) {
      position = later(position, LOAD(session.process->position_hint));
      position = later(position, LOAD(region->consumed));
      if (!await_room(position)) return TRACER_IS_GONE;
      STORE(session.process->position_hint, position);
      end = LOAD(region->consumed) + RING_SLOTS;
      if (end > position + HINT_INTERVAL) end = position + HINT_INTERVAL;
    }
    struct word_pair* slot = &region->ring[position % RING_SLOTS];
    if (LOAD(slot->head) != 0) continue;
    if (stack != NO_STACK && !is_current_stack(stack)) return STACK_IS_STALE;
    if (compare_and_swap_pair(slot, (struct word_pair){0, position / RING_SLOTS},
                              (struct word_pair){head, tail})) {
      cursor->position = position + 1;
      cursor->end = end;
      return SENT;
    }
  }
}

void send_clock(void) {
  struct process_state* process = session.process;
  const __u64 tick_ns = LOAD(session.control->now_ns);
  const __u32 left = tick_ns != LOAD(process->tick_ns) ? PRECISE_TIMES_PER_TICK
                                                       : LOAD(process->precise_times_left);
  struct timespec now = {0, 0};
  if (!INJECTED) read_precise_clock(&now);
  const __u64 now_ns = (__u64)now.tv_sec * 1000000000 + (__u64)now.tv_nsec;
  const bool is_precise = now_ns - tick_ns < LONGEST_TICK_NS;  // not so in a time namespace
  STORE(process->precise_times_left, is_precise && left ? left - 1 : 0);
  STORE(process->tick_ns, tick_ns);
  send_record(record_head(RECORD_CLOCK, 0, 0, 0), is_precise ? now_ns : tick_ns);
}
