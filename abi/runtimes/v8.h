// The function of a frame that V8 has made. All its code keeps frame pointers when it calls.
//
//   FP + 8    return address
//   FP - 8    the frame's type, or in a function's frame its context, which has the tag
//   FP - 16   the JSFunction
//   FP - 40   the bytecode offset if the function is interpreted, and otherwise anything
#pragma once

#include "abi/arch.h"
#include "abi/runtimes/memory.h"
#include "abi/unwind_rule.h"
#include "abi/unwind_walk.h"

enum { V8_HEAP_OBJECT_TAG = 1, V8_FRAME_TYPES = 64, V8_STRING_LENGTH = 12 };

// `rule` is what the tables have for the walk's frame. V8 may map its builtins again for each
// isolate, so their address says nothing; symbolizer/unwind/v8_rules.h marks their rules instead.
SHARED_INLINE int may_be_v8_code(const struct v8_layout* layout, struct unwind_rule rule) {
  return layout->code.bytes && rule.kind == UNWIND_NONE &&
         (!rule.inferred || rule.fp_slot == FRAME_POINTER_SLOT);
}

SHARED_INLINE __u64 v8_object_at(__u64 address) {
  return runtime_word(address) - V8_HEAP_OBJECT_TAG;
}

// A bytecode's handler returns to where the interpreter loads the bytecode and its offset again:
//   call *%rcx;  mov -32(%rbp),%r12;  mov -36(%rbp),%r9d
SHARED_INLINE int is_v8_interpreter_return(__u64 ip) {
  return runtime_word(ip - 2) == 0x8b44e0658b4cd1ff && (__u16)runtime_word(ip + 6) == 0xdc4d;
}

// 0 if it is not known. A handler stores it only before it calls, so it may be stale in the caller
// of an interrupted frame, unless that frame is a function's.
SHARED_INLINE __u32 v8_bytecode_offset(const struct v8_layout* layout,
                                       const struct unwind_walk* walk) {
  if (walk->interrupted || (walk->depth == 1 && !walk->by_frame_pointer)) return 0;
  if (!is_v8_interpreter_return(walk->ip)) return 0;
  return runtime_word(walk->fp + layout->bytecode_offset_slot) >> 32;
}

// Returns the rule to follow. The frame's kind is 0 if it is none of V8's, or is WebAssembly's.
SHARED_INLINE struct unwind_rule v8_frame(const struct v8_layout* layout,
                                          const struct unwind_walk* walk, struct unwind_rule rule,
                                          struct runtime_frame* frame) {
  const struct unwind_rule by_frame_pointer = {16, UNWIND_FP, FRAME_POINTER_SLOT, UNWIND_SLOT_LOST,
                                               1};
  *frame = (struct runtime_frame){};
  // The collector may be moving the function, which would then be missing from the stack.
  struct unwind_rule unread = rule;
  unread.inferred = 1;
  // A slot below SP is one that the prologue has yet to fill.
  if (walk->fp < walk->sp - layout->marker_slot) return rule;
  const __u64 marker = runtime_word(walk->fp + layout->marker_slot);
  if (!(marker & V8_HEAP_OBJECT_TAG)) {
    if (marker == 0 || marker / 2 >= V8_FRAME_TYPES) return rule;
    if (!(layout->foreign_frame_types >> marker / 2 & 1)) frame->kind = RUNTIME_STUB;
    return by_frame_pointer;
  }
  if (walk->fp < walk->sp - layout->function_slot) return unread;
  const __u64 function = v8_object_at(walk->fp + layout->function_slot);
  const __u16 type = runtime_word(v8_object_at(function) + layout->map_instance_type);
  if (type < layout->first_function_type || type > layout->last_function_type) return unread;

  const __u64 shared = v8_object_at(function + layout->function_shared);
  const __s32 literal = runtime_word(shared + layout->shared_version);
  // Builtins have no literal. Those without a name only resume promises and the like.
  if (literal < 0 &&
      (__u32)runtime_word(v8_object_at(shared + layout->shared_name) + V8_STRING_LENGTH) == 0) {
    frame->kind = RUNTIME_STUB;
    return by_frame_pointer;
  }
  const __u64 script = v8_object_at(shared + layout->shared_script);
  frame->kind = JAVASCRIPT_FRAME;
  frame->object = shared;
  frame->version = v8_function_version(literal, runtime_word(script + layout->script_id));
  frame->position = v8_bytecode_offset(layout, walk);
  // A builtin that has no frame of its own hides the calls that were inlined into this one, and
  // the table's rule says whether that may be so.
  return walk->interrupted ? rule : by_frame_pointer;
}
