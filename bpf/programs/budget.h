// Counting probe hits, and raising the alarm when a process has too many.
#pragma once

#include "bpf/programs/ring.h"

// Of event headers. It is apart from the main ring so that no backlog delays an alarm.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, ALARM_RING_BYTES);
} alarms SEC(".maps");

// Of all processes that have an allowance, which keeps them too few to contend.
__u64 budgeted_hits = 0;

// The clock is read only when a whole allowance has been spent.
static __always_inline void count_hit(struct traced_process* process) {
  const __u64 second = 1000000000;
  const __u64 hits = __sync_fetch_and_add(&process->hits, 1);
  const __u32 allowance = process->settings.hit_allowance;
  if (!allowance || process->alarmed) return;
  __sync_fetch_and_add(&budgeted_hits, 1);
  if ((__s64)(hits - process->hits_before_window) < allowance) return;
  struct event_header alarm = header_for(process, 0);
  if (alarm.time_ns - process->window_start_ns >= second) {
    process->hits_before_window = hits;
    process->window_start_ns = alarm.time_ns;
  } else {
    process->alarmed = bpf_ringbuf_output(&alarms, &alarm, sizeof alarm, BPF_RB_FORCE_WAKEUP) == 0;
  }
}
