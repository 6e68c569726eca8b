// The rule and the method of a frame in HotSpot's code cache. Compiled Java code keeps no frame
// pointer, but the blob that holds it knows the size of its frame.
#pragma once

#include "abi/runtimes/memory.h"
#include "abi/unwind_rule.h"
#include "abi/unwind_walk.h"

enum { HOTSPOT_FREE_SEGMENT = 0xff, HOTSPOT_MAX_HOPS = 24 };

// A heap's map has a byte for each segment, which says how many to go back towards its block's
// first. 0 if there is no blob.
SHARED_INLINE __u64 find_code_blob(const struct hotspot_layout* layout, __u64 pc) {
  __u64 start = 0, map = 0;
  for (int i = 0; i < HOTSPOT_CODE_HEAPS; i++) {
    if (!is_in_range(layout->heaps[i].code, pc)) continue;
    start = layout->heaps[i].code.start;
    map = layout->heaps[i].segment_map;
  }
  __u64 segment = (pc - start) >> (layout->segment_bits & 63);
  for (int hops = 0; map && hops < HOTSPOT_MAX_HOPS; hops++) {
    const __u64 place = map + segment;
    const __u8 back = runtime_word(place & ~7ULL) >> place % 8 * 8;
    if (back == HOTSPOT_FREE_SEGMENT) break;
    if (back == 0)
      return start + (segment << (layout->segment_bits & 63)) + layout->block_header_bytes;
    segment -= back;
  }
  return 0;
}

// `pc` is that of the walk's frame, and lies in layout->code.
SHARED_INLINE struct unwind_rule hotspot_frame(const struct hotspot_layout* layout,
                                               const struct unwind_walk* walk, __u64 pc,
                                               struct runtime_frame* frame) {
  struct unwind_rule rule = {16, UNWIND_FP, -2, UNWIND_SLOT_LOST, 1};
  *frame = (struct runtime_frame){.kind = RUNTIME_STUB};
  if (is_in_range(layout->interpreter, pc)) {
    frame->kind = JAVA_INTERPRETED;
    frame->object = runtime_word(walk->fp + layout->method_slot);
    if (!walk->interrupted) frame->position = runtime_word(walk->fp + layout->bytecode_slot);
    rule.kind = UNWIND_EXTENDED;
    rule.cfa_offset = layout->sender_slot;
    return rule;
  }
  if (walk->ip == layout->call_stub_return) return rule;

  const __u64 blob = find_code_blob(layout, pc);
  if (!blob) {
    frame->kind = 0;
    return (struct unwind_rule){.kind = UNWIND_UNSUPPORTED};
  }
  const __u64 kind = runtime_field(blob + layout->blob_kind, layout->blob_kind_bytes);
  if (kind == layout->nmethod_kinds[0] || kind == layout->nmethod_kinds[1]) {
    frame->kind = JAVA_COMPILED;
    frame->object = blob;
    frame->position = runtime_word(blob + layout->nmethod_compile_id);
  }
  const __s16 words = runtime_word(blob + layout->blob_frame_words);
  if (words > 0) {
    rule.kind = UNWIND_SP;
    rule.cfa_offset = words * 8;
  }
  return rule;
}
