// What the arguments and the result of a hooked call mean, for the recorder and the sampler alike.
#pragma once

#include "inprocess/recorder/thread_state.h"

typedef uintptr_t any_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

// All ones when the product overflows.
static inline __u64 requested_bytes(const struct call_frame* frame, struct probe_site site) {
  __u64 bytes = frame->arguments[site.size_argument];
  if (!site.count_argument) return bytes;
  return __builtin_mul_overflow(bytes, frame->arguments[site.count_argument], &bytes) ? ~0ULL
                                                                                      : bytes;
}

// See ROLE_ALIGNED_NEW. The thread's next allocation takes this size, if it is that rounded up.
static inline void note_aligned_new(struct thread_state* thread, __u64 bytes, __u64 alignment) {
  thread->new_bytes = bytes;
  thread->new_alignment = alignment;
}

static inline __u64 unrounded(struct thread_state* thread, __u64 bytes) {
  const __u64 alignment = thread->new_alignment;
  if (__builtin_expect(alignment == 0, 1)) return bytes;
  thread->new_alignment = 0;
  return bytes - thread->new_bytes <= alignment ? thread->new_bytes : bytes;
}

struct heap_result {
  uintptr_t block;  // 0 if there is none
  __u64 bytes;
  __u32 error_number;
  bool refused;
  bool keeps_old;  // the block that was to be resized is still live
};

static inline struct heap_result read_result(const struct call_frame* frame, struct probe_site site,
                                             __u64 bytes, uintptr_t returned) {
  struct heap_result result = {returned, bytes, 0, false, false};
  if (UNLIKELY(site.result != RESULT_POINTER)) {
    const uintptr_t pointer = frame->arguments[site.pointer_argument];
    if (site.result == RESULT_STORED) {
      result.error_number = (__u32)returned;
      result.block = result.error_number ? 0 : *(const uintptr_t*)pointer;
    } else if (site.result == RESULT_RESIZED) {
      result.block = returned < bytes ? 0 : pointer;
    } else if (site.result == RESULT_STRING && returned) {
      while (((const char*)returned)[result.bytes++]) continue;
    }
  }
  // Null for no bytes is no refusal: that is how realloc(p, 0) frees.
  result.refused = !result.block && (bytes || result.error_number);
  result.keeps_old = result.refused && site.result != RESULT_POINTER_OR_FREED;
  return result;
}

// See ROLE_FREE_HEAP. `visit` also gets each of the heap's pages, with a null block.
typedef bool block_visitor(const void* heap, const void* area, void* block, size_t bytes,
                           void* context);
static inline void visit_heap(const struct call_frame* frame, const struct heap_hook* hook,
                              block_visitor* visit, void* context) {
  typedef bool visit_blocks(uintptr_t heap, bool of_blocks, block_visitor*, void*);
  const uintptr_t heap = frame->arguments[hook->site.pointer_argument];
  if (heap) ((visit_blocks*)hook->substitute)(heap, true, visit, context);
}
