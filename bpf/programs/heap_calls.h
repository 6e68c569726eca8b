// What an allocator's calls mean for the heap tracker.
#pragma once

#include "abi/arch.h"
#include "abi/sampling.h"
#include "bpf/programs/memory_limits.h"
#include "bpf/programs/stacks.h"

static __always_inline __u64 argument(const struct thread_state* thread, __u8 number) {
  return thread->arguments[number & 7];
}

// All ones when the product overflows.
static __always_inline __u64 requested_bytes(const struct thread_state* thread,
                                             const struct probe_site* site) {
  const __u64 size = argument(thread, site->size_argument);
  if (!site->count_argument) return size;
  const __u64 count = argument(thread, site->count_argument);
  if (count == 0) return 0;
  __u64 most = ~0ULL / count;
  barrier_var(most);  // or the compiler asks for a 128-bit multiplication, which BPF lacks
  return size > most ? ~0ULL : size * count;
}

static __always_inline __u64 block_key(__u64 address, __u8 heap) {
  return address ^ (__u64)heap << HEAP_ID_SHIFT;
}

// Returns 0 if the event was lost.
static __always_inline int send_block_event(struct thread_state* thread, __u8 type, __u8 flags,
                                            __u8 heap, __u64 address) {
  struct call_event* event = &thread->event;  // begins as a free_event does
  event->header.type = type;
  event->header.flags = flags;
  event->header.heap = heap;
  event->address = address;
  if (block_key(address, heap) == thread->last_allocated) event->header.flags |= EVENT_TEMPORARY;
  return send_event(&event->header, sizeof(struct free_event));
}

// Returns 0 if the event was lost.
static __always_inline int note_free(struct thread_state* thread, const struct probe_site* site,
                                     __u64 pc) {
  const __u64 address = argument(thread, site->pointer_argument);
  if (!address) return 1;
  const struct pending_call* outer = innermost_call(thread);
  // realloc's own free. Its outcome will tell.
  if (outer && outer->site.role == ROLE_REALLOCATE && outer->pointer == address) return 1;

  // operator delete may go on to free. The same thread may also free a new block at that address,
  // so the second event is only marked, not dropped.
  const int nested = outer || (address == thread->last_freed && pc != thread->last_freed_at);
  thread->last_freed = address;
  thread->last_freed_at = pc;
  return send_block_event(thread, EVENT_FREED, nested ? EVENT_NESTED_FREE : 0, site->heap, address);
}

// call->site is set. Returns 0 if an event was lost.
static __always_inline int begin_heap_call(struct thread_state* thread, struct pending_call* call) {
  call->bytes = requested_bytes(thread, &call->site);
  if (thread->new_alignment && call->bytes - thread->new_bytes <= thread->new_alignment)
    call->bytes = thread->new_bytes;
  thread->new_alignment = 0;
  call->pointer = argument(thread, call->site.pointer_argument);
  call->inner_result = ~0ULL;
  if (call->site.role != ROLE_REALLOCATE || !call->pointer) return 1;
  return send_block_event(thread, EVENT_REALLOC_BEGUN, 0, call->site.heap, call->pointer);
}

__noinline int draw_next_sample(struct thread_state* thread, __u32 mean_bytes) {
  if (!thread) return 0;
  thread->sample_bytes = mean_bytes;
  thread->bytes_to_sample = draw_sample_gap(bpf_get_prandom_u32(), mean_bytes);
  return 0;
}

static __always_inline int is_sampled(struct thread_state* thread, __u64 bytes, __u32 mean_bytes) {
  if (mean_bytes == 0) return 1;
  if (thread->sample_bytes != mean_bytes || thread->bytes_to_sample == 0)
    draw_next_sample(thread, mean_bytes);
  if (bytes == 0) bytes = 1;
  const int sampled = bytes >= thread->bytes_to_sample;
  thread->bytes_to_sample = sampled ? 0 : thread->bytes_to_sample - bytes;
  return sampled;
}

struct string_scan {
  struct thread_state* thread;
  __u64 start, bytes;
};

// The event's frames are free until its stack is walked.
static long scan_string(__u32 index, struct string_scan* scan) {
  enum { ROOM = sizeof scan->thread->event.frames };
  const long read =
      bpf_probe_read_user_str(scan->thread->event.frames, ROOM, (void*)scan->start + scan->bytes);
  scan->bytes = read < 0 ? 0 : scan->bytes + (read == ROOM ? ROOM - 1 : read);
  return read != ROOM;
}

// With its terminator. 0 if it cannot be read.
__noinline __u64 string_bytes(struct thread_state* thread, __u64 start) {
  if (!thread) return 0;
  struct string_scan scan = {thread, start, 0};
  return bpf_loop(1 << 20, scan_string, &scan, 0) < 1 << 20 ? scan.bytes : 0;
}

// `call` has been taken off the pending calls, and the walk's registers are its caller's. Returns
// 0 if an event was lost.
__noinline int end_heap_call(struct thread_state* thread, const struct pending_call* call,
                             __u64 result, __u32 sample_bytes) {
  if (!thread || !call) return 0;
  struct call_event* event = &thread->event;
  const __u8 heap = call->site.heap;
  const int resizes = call->site.role == ROLE_REALLOCATE && call->pointer;
  __u64 block = result;
  __u64 bytes = call->bytes;
  event->error_number = 0;
  if (call->site.result == RESULT_STORED) {
    block = 0;
    event->error_number = result;
    if (!event->error_number && bpf_probe_read_user(&block, 8, (void*)call->pointer)) return 0;
  } else if (call->site.result == RESULT_RESIZED) {
    if (result < call->bytes) {
      return send_block_event(thread, EVENT_REALLOC_ENDED, EVENT_KEEPS_OLD, heap, 0);
    }
    block = call->pointer;
  } else if (call->site.result == RESULT_STRING && block) {
    bytes = string_bytes(thread, block);
    if (!bytes) return 0;
  }
  if (block == call->inner_result) return 1;
  struct pending_call* outer = innermost_call(thread);
  if (outer && outer->site.transparent) outer->inner_result = block;

  // Null for no bytes is no refusal: that is how realloc(p, 0) frees.
  const int refused = !block && (bytes || event->error_number);
  __u8 flags = 0;
  if (resizes)
    flags = refused && call->site.result != RESULT_POINTER_OR_FREED ? EVENT_KEEPS_OLD
                                                                    : EVENT_RELEASES_OLD;
  if (block) {
    thread->last_allocated = block_key(block, heap);
    thread->last_freed = 0;
  }
  if (!refused && !(block && is_sampled(thread, bytes, sample_bytes))) {
    return !resizes || send_block_event(thread, EVENT_REALLOC_ENDED, flags, heap, 0);
  }
  event->header.type = refused ? EVENT_REFUSED : EVENT_ALLOCATED;
  event->header.role = call->site.role;
  event->header.flags = flags;
  event->header.heap = heap;
  event->address = block;
  event->bytes = bytes;
  event->sample_bytes = sample_bytes;
  if (refused) send_memory_limits(&event->header);
  return send_with_stack(thread, call->pc);
}
