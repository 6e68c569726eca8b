// Waiting for the tracer, for as long as it lives and no longer.
#pragma once

#include "inprocess/recorder/session.h"

// A service that someone has attached to is given less to put up with than a command.
enum { WAIT_NS = INJECTED ? 25000000 : 100000000 };

// Zeros at the start of a wait. It counts waits, not time, so that a process which was stopped
// together with the tracer does not give up when both continue.
struct patience {
  __u64 heartbeat_ns;
  unsigned silent_waits;
};

#pragma GCC visibility push(hidden)

// Call it after each wait of WAIT_NS. False once the tracer has been silent for ten of them.
bool tracer_is_alive(struct patience* patience);

// Returns when `word` may have changed from `seen`. False if the tracer is gone or stopped.
bool await_change(__u32* word, __u32 seen, struct patience* patience);

// The same for the region's `progress`.
bool await_progress(__u32 seen, struct patience* patience);

void ring_doorbell(void);

// Asks a question (see enum question_kind) and waits. False if there is no answer.
bool ask(struct word_pair question, const char* program, __u64* answer);

// The same for one whose answer may differ each time. `answer` may be null.
bool ask_afresh(enum question_kind kind, unsigned flags, __u64 value, const char* program,
                __u64* answer);

#pragma GCC visibility pop

// Some process of the run has given up on it, and it has not moved since.
static inline bool tracer_is_stalled(void) {
  return LOAD(session.control->now_ns) == LOAD(session.control->stalled_at_ns);
}
