// The function of a frame that V8 has made. All its code keeps frame pointers.
#pragma once

#include "abi/runtimes/memory.h"
#include "abi/unwind_rule.h"
#include "abi/unwind_walk.h"

enum { V8_HEAP_OBJECT_TAG = 1, V8_FRAME_TYPES = 64 };

// `rule` is what the tables have for `pc`, which is that of the walk's frame.
SHARED_INLINE int may_be_v8_code(const struct v8_layout* layout, __u64 pc,
                                 struct unwind_rule rule) {
  if (!layout->code.bytes) return 0;
  return rule.inferred ? is_in_range(layout->code, pc) : rule.kind == UNWIND_NONE;
}

// Returns the rule to follow. The frame's kind is 0 if it is none of V8's.
SHARED_INLINE struct unwind_rule v8_frame(const struct v8_layout* layout,
                                          const struct unwind_walk* walk, struct unwind_rule rule,
                                          struct runtime_frame* frame) {
  const struct unwind_rule by_frame_pointer = {16, UNWIND_FP, -2, UNWIND_SLOT_LOST, 1};
  *frame = (struct runtime_frame){};
  const __u64 marker = runtime_word(walk->fp + layout->marker_slot);
  if (!(marker & V8_HEAP_OBJECT_TAG)) {
    if (marker == 0 || marker / 2 >= V8_FRAME_TYPES) return rule;
    if (!(layout->foreign_frame_types >> marker / 2 & 1)) frame->kind = RUNTIME_STUB;
    return by_frame_pointer;
  }
  const __u64 function = runtime_word(walk->fp + layout->function_slot) - V8_HEAP_OBJECT_TAG;
  const __u16 type =
      runtime_word(runtime_word(function) - V8_HEAP_OBJECT_TAG + layout->map_instance_type);
  if (type < layout->first_function_type || type > layout->last_function_type) return rule;
  frame->kind = JAVASCRIPT_FRAME;
  frame->object = runtime_word(function + layout->function_shared) - V8_HEAP_OBJECT_TAG;
  frame->version = runtime_word(frame->object + layout->shared_version);
  const __u64 offset = runtime_word(walk->fp + layout->bytecode_offset_slot);
  if ((__u32)offset == 0) frame->position = offset >> 32;
  return by_frame_pointer;
}
