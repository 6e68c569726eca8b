// The rule and the method of a frame in HotSpot's code cache. Compiled Java code keeps no frame
// pointer, but the blob that holds it knows the size of its frame. FP may then be a register like
// any other, or still point at some older frame, so it is followed only where that can be checked.
#pragma once

#include "abi/arch.h"
#include "abi/runtimes/memory.h"
#include "abi/unwind_rule.h"
#include "abi/unwind_walk.h"

enum {
  HOTSPOT_FREE_SEGMENT = 0xff,
  HOTSPOT_MAX_HOPS = 64,
  HOTSPOT_MAX_FRAME_BYTES = 1 << 20,
};

// A heap's map has a byte for each segment, which says how many to go back towards its block's
// first. 0 if there is no blob.
SHARED_INLINE __u64 find_code_blob(const struct hotspot_layout* layout, __u64 pc) {
  __u64 start = 0, map = 0;
  for (int i = 0; i < HOTSPOT_CODE_HEAPS; i++) {
    if (!is_in_range(layout->heaps[i].code, pc)) continue;
    start = layout->heaps[i].code.start;
    map = layout->heaps[i].segment_map;
  }
  if (!map) return 0;
  __u64 place = map + ((pc - start) >> (layout->segment_bits & 63));
  for (int hops = 0; hops < HOTSPOT_MAX_HOPS; hops++) {
    const __u8 back = runtime_word(place & ~7ULL) >> place % 8 * 8;
    if (back == HOTSPOT_FREE_SEGMENT) break;
    if (back == 0)
      return start + ((place - map) << (layout->segment_bits & 63)) + layout->block_header_bytes;
    place -= back;
  }
  return 0;
}

// Its block begins with its length in segments.
SHARED_INLINE int is_in_code_blob(const struct hotspot_layout* layout, __u64 blob, __u64 pc) {
  const __u64 block = blob - layout->block_header_bytes;
  return pc - block < runtime_field(block, 4) << (layout->segment_bits & 63);
}

// Native code calls Java through a stub, so a method always returns into the code cache.
SHARED_INLINE int returns_to_java(const struct hotspot_layout* layout, __u64 cfa) {
  return is_in_range(layout->code, runtime_word(cfa - 8));
}

// Until a method has made its frame, and once it has left it, FP is a caller's. A frame that is
// calling another method has saved its SP.
SHARED_INLINE int has_interpreted_frame(const struct hotspot_layout* layout,
                                        const struct unwind_walk* walk) {
  if (walk->fp + layout->bytecode_slot - walk->sp > HOTSPOT_MAX_FRAME_BYTES) return 0;
  if (walk->interrupted && runtime_word(walk->fp + layout->last_sp_slot)) return 0;
  return returns_to_java(layout, walk->fp + 16);
}

SHARED_INLINE void take_interpreted_frame(const struct hotspot_layout* layout,
                                          const struct unwind_walk* walk,
                                          struct runtime_frame* frame) {
  frame->kind = JAVA_INTERPRETED;
  frame->object = runtime_word(walk->fp + layout->method_slot);
  // The bytecode pointer lives in a register, and is saved only for a call.
  if (!walk->interrupted) frame->position = runtime_word(walk->fp + layout->bytecode_slot);
  const __u64 constant = runtime_word(frame->object + layout->method_const);
  const __u64 holder =
      runtime_word(runtime_word(constant + layout->const_pool) + layout->pool_class);
  const __u16 hash = runtime_word(runtime_word(holder + layout->class_name) + layout->symbol_hash);
  frame->version = java_method_version(runtime_word(constant + layout->const_shape), hash);
}

// A frame that has been deoptimised returns to a handler among its method's stubs, and keeps the
// address that it had.
SHARED_INLINE void take_compiled_frame(const struct hotspot_layout* layout,
                                       const struct unwind_walk* walk, __u64 blob, __u64 pc,
                                       struct runtime_frame* frame) {
  frame->kind = JAVA_COMPILED;
  frame->object = blob;
  frame->version = runtime_word(blob + layout->nmethod_compile_id);
  frame->position = pc - blob;
  const __u64 stubs = runtime_field(blob + layout->nmethod_stubs, 4);
  if (walk->interrupted || walk->ip - blob < stubs) return;
  const __u64 slot = walk->sp + runtime_field(blob + layout->nmethod_original_pc, 4);
  const __u64 original = runtime_word(slot) - 1 - blob;
  if (original < stubs) frame->position = original;
}

SHARED_INLINE int is_past_prologue(const struct hotspot_layout* layout, __u64 blob, __u64 pc) {
  const __s16 complete = runtime_word(blob + layout->blob_frame_complete);
  __u64 code = runtime_field(blob + layout->blob_code, layout->blob_code_bytes);
  if (layout->blob_code_bytes != 8) code += blob;
  return complete >= 0 && pc >= code + complete;
}

// For a stub with no frame size. FP is its own if the frame there was made by a call to it. That is
// not so for an adapter, or for the barrier behind which a virtual thread's older frames lie in the
// Java heap. The JVM's own code calls stubs through pointers.
SHARED_INLINE int has_stub_frame(const struct hotspot_layout* layout,
                                 const struct unwind_walk* walk, __u64 blob) {
  const __u64 back = runtime_word(walk->fp + 8);
  if (!is_in_range(layout->code, back)) return walk->interrupted && walk->fp == walk->sp;
  const __u64 callee = call_target(back, runtime_word(back - 16), runtime_word(back - 8));
  return is_in_code_blob(layout, blob, callee);
}

// `pc` is that of the walk's frame, and lies in layout->code. Where the caller cannot be found for
// certain, the rule ends the walk. The frame's kind is 0 if nothing is known of it.
SHARED_INLINE struct unwind_rule hotspot_frame(const struct hotspot_layout* layout,
                                               const struct unwind_walk* walk, __u64 pc,
                                               struct runtime_frame* frame) {
  const struct unwind_rule unknown = {.kind = UNWIND_UNSUPPORTED};
  struct unwind_rule rule = {16, UNWIND_FP, -2, UNWIND_SLOT_LOST, 1};
  *frame = (struct runtime_frame){};
  if (is_in_range(layout->interpreter, pc)) {
    if (!has_interpreted_frame(layout, walk)) return unknown;
    take_interpreted_frame(layout, walk, frame);
    rule.kind = UNWIND_EXTENDED;
    rule.cfa_offset = layout->sender_slot;
    return rule;
  }
  frame->kind = RUNTIME_STUB;
  if (walk->ip == layout->call_stub_return) return rule;

  const __u64 blob = find_code_blob(layout, pc);
  if (!blob) {
    frame->kind = 0;
    return unknown;
  }
  const __u64 kind = runtime_field(blob + layout->blob_kind, layout->blob_kind_bytes);
  if (kind == layout->kind_of_upcall) return walk->interrupted ? unknown : rule;
  if (kind == layout->kind_of_nmethod) take_compiled_frame(layout, walk, blob, pc, frame);

  const __s32 words = runtime_word(blob + layout->blob_frame_words);
  if (words <= 0) return has_stub_frame(layout, walk, blob) ? rule : unknown;
  rule.kind = UNWIND_SP;
  rule.cfa_offset = (__s32)((__u32)words * 8);
  if (walk->interrupted) {
    if (is_stack_bang(runtime_word(pc))) {
      rule.cfa_offset = 8;
      rule.fp_slot = UNWIND_SLOT_UNCHANGED;
    } else if (!is_past_prologue(layout, blob, pc)) {
      return unknown;
    }
  }
  return returns_to_java(layout, walk->sp + rule.cfa_offset) ? rule : unknown;
}
