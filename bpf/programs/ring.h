// Sending events.
#pragma once

#include "abi/events.h"
#include "bpf/programs/kernel_types.h"

const volatile __u64 ring_bytes = 0;

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
} events SEC(".maps");

// As the ring fills, stack copies give way first, so that accounting is never lost for the sake
// of a stack, and then calls, so that a process's start and end always get through.
static __always_inline __u64 ring_limit_for_copies(void) { return ring_bytes / 2; }
static __always_inline __u64 ring_limit_for_calls(void) { return ring_bytes - ring_bytes / 32; }

// As bpf_ringbuf_query() gives it, without the call.
static __always_inline __u64 ring_fill(void) {
  const volatile struct bpf_ringbuf* ring = ((struct bpf_ringbuf_map*)&events)->rb;
  const __u64 consumed = ring->consumer_pos;
  return ring->producer_pos - consumed;
}

// The reader comes by on a timer. A wake-up costs an interrupt, so only an event that takes the
// ring past a multiple of an eighth sends one. Two CPUs can miss one such mark together.
static __always_inline __u64 wakeup_flag(__u64 fill, __u64 bytes) {
  const __u64 mark = ring_bytes / 8;
  return (fill ^ (fill + bytes + 8)) >= mark ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

// Returns 0 if there was no room.
static __always_inline int send_event(struct event_header* event, __u64 bytes) {
  const __u64 fill = ring_fill();
  if (fill >= ring_limit_for_calls()) return 0;
  event->time_ns = bpf_ktime_get_ns();
  return bpf_ringbuf_output(&events, event, bytes, wakeup_flag(fill, bytes)) == 0;
}

static __always_inline struct event_header header_for(const struct traced_process* process,
                                                      __u8 type) {
  return (struct event_header){.time_ns = bpf_ktime_get_ns(),
                               .image = process->image,
                               .pid = process->pid,
                               .thread = bpf_get_current_task_btf()->pid,
                               .type = type};
}
