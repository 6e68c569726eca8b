#include "inprocess/recorder/waiting.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

#include "inprocess/recorder/clock.h"
#include "inprocess/recorder/ring.h"

enum {
  SILENT_WAITS = 10,
  SPINS_BEFORE_SLEEP = 200,  // an answer takes a microsecond if the tracer has a CPU
  SPINS_IN_A_WAIT = WAIT_NS / 25,
};

bool tracer_is_alive(struct patience* patience) {
  const __u64 heartbeat_ns = LOAD(session.control->now_ns);
  if (heartbeat_ns != patience->heartbeat_ns) *patience = (struct patience){heartbeat_ns, 0};
  if (++patience->silent_waits >= SILENT_WAITS) {
    STORE(session.control->stalled_at_ns, heartbeat_ns);
    // Nobody may come to take the hooks out, so they go to rest for good.
    if (INJECTED) STORE(session.region->stop, 1);
    if (INJECTED) STORE(session.process->every_call, 0);
  }
  return !tracer_is_stalled();
}

static bool changes_soon(const __u32* word, __u32 seen, unsigned spins) {
  for (; spins > 0 && LOAD(*word) == seen; --spins) pause_in_spin();
  return spins > 0;
}

// The deadline is absolute, or a program's frequent signals would keep a wait from ever ending.
bool await_change(__u32* word, __u32 seen, struct patience* patience) {
  static const struct timespec timeout = {0, WAIT_NS};
  if (tracer_is_stalled()) return false;
  if (LOAD(session.is_confined))
    return changes_soon(word, seen, SPINS_IN_A_WAIT) || tracer_is_alive(patience);
  struct timespec deadline = timeout;
  int operation = FUTEX_WAIT;
  if (read_precise_clock(&deadline)) {
    operation = FUTEX_WAIT_BITSET;
    deadline.tv_sec += (deadline.tv_nsec + WAIT_NS) / 1000000000;
    deadline.tv_nsec = (deadline.tv_nsec + WAIT_NS) % 1000000000;
  }
  long result = -EINTR;
  while (result == -EINTR && !LOAD(session.is_confined)) {
    result = raw_syscall(SYS_futex, (long)word, operation, seen, (long)&deadline, 0,
                         FUTEX_BITSET_MATCH_ANY);
  }
  return result == 0 || result == -EAGAIN || tracer_is_alive(patience);
}

bool await_progress(__u32 seen, struct patience* patience) {
  if (changes_soon(&session.region->progress, seen, SPINS_BEFORE_SLEEP)) return true;
  __atomic_store_n(&session.region->sleeping, 1, __ATOMIC_SEQ_CST);
  return await_change(&session.region->progress, seen, patience);
}

void ring_doorbell(void) {
  ADD(session.control->doorbell, 1);
  if (LOAD(session.control->tracer_sleeps) && !LOAD(session.is_confined))
    raw_syscall(SYS_futex, (long)&session.control->doorbell, FUTEX_WAKE, 1, 0, 0, 0);
}

// Nobody owns a slot, so a thread that never comes back blocks none. Threads with the same question
// share its answer, and one whose answer is overwritten asks again.
bool ask(struct word_pair question, const char* program, __u64* answer) {
  struct recorder_region* region = session.region;
  struct question_slot* slot = &region->questions[answer_head(question, 0) % QUESTION_SLOTS];
  for (struct patience patience = {0};;) {
    const __u32 progress = LOAD(region->progress);
    const bool is_free = LOAD(slot->question.head) == 0;
    *answer = LOAD(slot->answer.tail);
    if (LOAD(slot->answer.head) == answer_head(question, *answer)) break;
    if (tracer_is_stalled() || LOAD(region->abandoned)) return false;
    if (!INJECTED && is_free && program) strncpy(slot->program, program, sizeof slot->program - 1);
    if (is_free) compare_and_swap_pair(&slot->question, (struct word_pair){0, 0}, question);
    // Also for another thread's question, since a signal may have stopped that thread just here.
    STORE(region->asking, 1);
    ring_doorbell();
    if (!await_progress(progress, &patience)) return false;
  }
  return send_record(record_head(RECORD_SYNC, 0, 0, 0), LOAD(region->findings));
}

bool ask_afresh(enum question_kind kind, unsigned flags, __u64 value, const char* program,
                __u64* answer) {
  static __u64 asked;
  __u64 unwanted = 0;
  return ask((struct word_pair){record_head(kind, flags, 0, value), ADD(asked, 1)}, program,
             answer ?: &unwanted);
}
