// One step along a thread's list of Python frames.
#pragma once

#include "abi/runtimes/memory.h"

// These are the same in every version.
enum {
  PYTHON_TYPE = 8,
  PYTHON_LENGTH = 16,
  PYTHON_TYPE_NAME = 24,
  PYTHON_TEXT_STATE = 32,
  PYTHON_BYTES_DATA = 32,
  PYTHON_IS_COMPACT = 1 << 5,
  PYTHON_IS_ASCII = 1 << 6,
  PYTHON_OWNED_BY_GENERATOR = 1,
  PYTHON_OWNED_BY_LOOP = 3,
  PYTHON_REFERENCE_TAGS = 3,
};

struct python_walk {
  __u64 next;  // a frame; 0 at the end
  // Of the latest that was taken.
  struct python_code code;
  __u64 starts[PYTHON_PARTS];
};

SHARED_INLINE __u64 innermost_python_frame(const struct python_layout* layout, __u64 thread) {
  const __u64 holder =
      layout->thread_cframe ? runtime_word(thread + layout->thread_cframe) : thread;
  return runtime_word(holder + layout->thread_frame);
}

SHARED_INLINE int is_python_code(__u64 object) {
  const __u64 name =
      runtime_word(runtime_word(runtime_word(object + PYTHON_TYPE) + PYTHON_TYPE_NAME));
  return name << 24 >> 24 == ('c' | 'o' << 8 | 'd' << 16 | 'e' << 24);
}

// A new code object often gets the very addresses of one that has died, so its identity takes in
// the length and both ends of each part. What precedes a short one is its object's header.
SHARED_INLINE void add_python_part(struct python_walk* walk, enum python_code_part part,
                                   __u64 start, __u64 bytes, __u32 most) {
  walk->starts[part] = start;
  walk->code.bytes[part] = bytes = bytes < most ? bytes : most;
  const __u64 head = bytes < 16 ? 0 : runtime_word(start + (part == PYTHON_FILE ? bytes - 16 : 0));
  const __u64 middle = bytes <= 8 ? 0 : runtime_word(start + (bytes - 8) / 2);
  walk->code.identity = mix_into(walk->code.identity + bytes + start,
                                 runtime_word(start + bytes - 8) + head * 31 + middle * 1021);
}

SHARED_INLINE void add_python_text(const struct python_layout* layout, struct python_walk* walk,
                                   enum python_code_part part, __u64 text) {
  const __u64 state = runtime_word(text + PYTHON_TEXT_STATE);
  const __u64 width = (state >> 2 & 7) * (state / PYTHON_IS_COMPACT & 1);
  walk->code.character_bytes[part] = width;
  add_python_part(walk, part,
                  text + (state & PYTHON_IS_ASCII ? layout->ascii_text : layout->wide_text),
                  runtime_word(text + PYTHON_LENGTH) * width, MAX_PYTHON_TEXT_BYTES);
}

SHARED_INLINE void read_python_code(const struct python_layout* layout, struct python_walk* walk,
                                    __u64 code) {
  walk->code.first_line = runtime_word(code + layout->code_first_line);
  walk->code.identity = mix_into(code, walk->code.first_line);
  add_python_text(layout, walk, PYTHON_NAME, runtime_word(code + layout->code_name));
  add_python_text(layout, walk, PYTHON_FILE, runtime_word(code + layout->code_file));
  const __u64 lines = runtime_word(code + layout->code_lines);
  add_python_part(walk, PYTHON_LINES, lines + PYTHON_BYTES_DATA,
                  runtime_word(lines + PYTHON_LENGTH), MAX_PYTHON_LINES_BYTES);
  walk->code.identity = walk->code.identity >> 16 | 1;
}

// Takes walk->next. The frame's kind is 0 if there is nothing to send. Its object is 0 if only the
// end of a loop's frames is, and otherwise it has been read into the walk.
SHARED_INLINE void python_step(const struct python_layout* layout, struct python_walk* walk,
                               struct runtime_frame* taken) {
  const __u64 frame = walk->next;
  walk->next = runtime_word(frame + layout->frame_previous);
  *taken = (struct runtime_frame){.kind = PYTHON_ENTRY};
  const __u64 code = runtime_word(frame + layout->frame_code) & ~(__u64)PYTHON_REFERENCE_TAGS;
  __s64 offset = (__s64)runtime_word(frame + layout->frame_instruction);
  if (layout->instruction_bytes) {
    offset = (__s64)(__s32)offset * layout->instruction_bytes;
  } else {
    const __u8 owner = runtime_word(frame + layout->frame_owner);
    if (owner == PYTHON_OWNED_BY_LOOP) return;
    if (!layout->frame_is_entry || !(__u8)runtime_word(frame + layout->frame_is_entry))
      taken->kind = 0;
    offset -= (__s64)(code + layout->code_bytecode);
    // Python's own tracebacks pass over a frame that is still being set up.
    if (owner != PYTHON_OWNED_BY_GENERATOR &&
        offset < 2 * (__s64)(__s32)runtime_word(code + layout->code_first_traceable)) {
      return;
    }
  }
  if (!is_python_code(code)) {
    walk->next = 0;
    taken->kind = 0;
    return;
  }
  read_python_code(layout, walk, code);
  taken->object = walk->code.identity;
  taken->position = offset;
  if (!taken->kind) taken->kind = PYTHON_FRAME;
}
