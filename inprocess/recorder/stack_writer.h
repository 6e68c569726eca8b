// Turns a stack into records as its frames are found, and into a hash.
#pragma once

#include "inprocess/recorder/ring.h"

struct stack_writer {
  __u64 stack;  // its number; NO_STACK to send nothing
  __u64 hash;
  __u64 held;  // a frame that waits for another to share its record
  enum send_result result;
  unsigned runtime_frames;
  bool has_begun;
  bool has_new_frame;  // of generated code, which the tracer has yet to name
};

#pragma GCC visibility push(hidden)

// Sends nothing once a record has failed.
void write_record(struct stack_writer* writer, __u64 head, __u64 value);

// The held frame, and `next` unless that is 0. `end` is an enum unwind_end.
void write_held_frame(struct stack_writer* writer, __u64 next, unsigned end);

#pragma GCC visibility pop

static inline void write_frame(struct stack_writer* writer, __u64 frame) {
  writer->hash = mix_into(writer->hash, frame);
  if (writer->stack == NO_STACK) return;
  if (writer->held) {
    write_held_frame(writer, frame, 0);
  } else {
    writer->held = frame;
  }
}

static inline void write_runtime_frame(struct stack_writer* writer,
                                       const struct runtime_frame* frame) {
  writer->hash = mix_frame_into(writer->hash, frame);
  ++writer->runtime_frames;
  if (writer->stack == NO_STACK) return;
  if (writer->held) write_held_frame(writer, 0, 0);
  write_record(writer,
               record_head(RECORD_RUNTIME_FRAME, 0, frame->kind, frame->object & RECORD_VALUE_MASK),
               (__u64)frame->version << 32 | frame->position);
}

static inline void finish_stack(struct stack_writer* writer, unsigned end) {
  if (writer->stack != NO_STACK) write_held_frame(writer, 0, end);
}
