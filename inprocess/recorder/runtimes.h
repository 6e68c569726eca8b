// The frames of Python, Java and JavaScript; see abi/runtimes.h.
#pragma once

#include "abi/unwind_walk.h"
#include "inprocess/recorder/stack_writer.h"

#pragma GCC visibility push(hidden)

// If the walk's frame is Java's or V8's: writes it, changes `rule` to its own, and returns true.
bool write_generated_frame(struct stack_writer* writer, const struct unwind_walk* walk, __u64 pc,
                           struct unwind_rule* rule);

// For a thread that has the interpreter's loop on its stack.
void write_python_frames(struct stack_writer* writer, unsigned hook);

// A cache of what the tracer has been sent, by any hash. recall() returns NO_STACK for a miss.
bool create_runtime_cache(void);
void keep_in_mind(__u64 hash, __u64 value);
__u64 recall(__u64 hash);

#pragma GCC visibility pop

// Their memory is read only after a system call has found it readable.
static inline bool knows_runtimes(void) {
  return LOAD(session.region->runtimes_unloads) == LOAD(session.unloads) &&
         !LOAD(session.is_confined);
}

static inline bool is_in_java(__u64 pc) {
  return knows_runtimes() && is_in_range(session.region->runtimes.hotspot.code, pc);
}

static inline bool has_generated_code(void) {
  const struct runtime_layouts* layouts = &session.region->runtimes;
  return knows_runtimes() && (layouts->hotspot.code.bytes || layouts->v8.code.bytes);
}
